"""Values and rules, with no I/O, no clock and no Trio."""
