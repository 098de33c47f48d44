"""A batch on many machines. Only `server` and `workflow` import Temporal's SDK."""
