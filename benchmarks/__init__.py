"""What supervision costs. See docs/performance.md."""
