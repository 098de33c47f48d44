"""Many jobs: their files, the scheduler, and reports."""
