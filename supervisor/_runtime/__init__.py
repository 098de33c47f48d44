"""Jobs and conversations: their attempts, the limits on them, and recovery."""
