"""Builds software and makes runs, and checks that each ran as asked."""
