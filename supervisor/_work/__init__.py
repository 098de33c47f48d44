"""A job's work in git: the repository that it works in, and the result that it leaves."""
