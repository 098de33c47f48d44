"""How records reach the disk and stay there, whatever happens to it."""
