"""Runs a program in several ways and compares the runs: config, plan, runs, verdict."""
