"""The merge queue: put results on a branch, as far as their checks pass there."""
