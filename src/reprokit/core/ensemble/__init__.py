"""Judges runs that can never match, by whether their statistics could be those of one ensemble."""
