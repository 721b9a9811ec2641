"""Compares runs, sets aside what lies before a restart, and sums up the findings."""
