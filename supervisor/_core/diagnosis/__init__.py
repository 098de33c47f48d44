"""What a late call is doing, judged from looks at its processes."""
