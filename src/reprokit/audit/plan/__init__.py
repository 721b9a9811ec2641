"""Turns a config into the runs and comparisons that it asks for."""
