"""Findings in, standard objects out. Pure functions, no I/O."""
