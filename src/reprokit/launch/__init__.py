"""Starts a program with these ranks, threads and device, watches it, and stops it."""
