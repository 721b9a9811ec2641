"""Finds the layers in which two backends of a network differ."""
