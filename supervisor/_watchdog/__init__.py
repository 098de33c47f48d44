"""The timer, and the watch that it keeps on each call."""
