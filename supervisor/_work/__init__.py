"""A job's work in git: its worktree, its result, and the queue that merges results."""
