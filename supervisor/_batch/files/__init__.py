"""Job files: their formats, their rows, and the templates that fill them in."""
