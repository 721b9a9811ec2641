"""Pairs made by running programs: config, plan, runs, comparisons, verdict."""
