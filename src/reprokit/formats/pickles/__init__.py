"""Reads pickles and torch checkpoints without running anything in them."""
