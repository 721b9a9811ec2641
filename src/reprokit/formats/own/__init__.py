"""Reads and writes the formats that reprokit stores."""
