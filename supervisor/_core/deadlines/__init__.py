"""When a call is late: the estimator, its keys and its bounds."""
