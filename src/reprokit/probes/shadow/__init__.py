"""Checks a backend against a reference while a program runs."""
