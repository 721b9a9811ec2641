"""Measures how far two blocks of values are apart."""
