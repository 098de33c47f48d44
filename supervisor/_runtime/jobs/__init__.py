"""A job's one path, from `Runner.start` or `Runner.resume` to its outcome."""
