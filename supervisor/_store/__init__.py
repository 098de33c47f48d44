"""The SQLite store: its schema, its writer and its queries."""
