"""A program's own noise: how far its control runs land from its baseline."""
