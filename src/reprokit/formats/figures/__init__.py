"""Figures, less their dates and generated ids."""
