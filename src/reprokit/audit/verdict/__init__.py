"""Puts the records together as a result, and writes its reports."""
