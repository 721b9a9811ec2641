"""Compares two runs, round by round."""
