"""Shares a comparison among threads, forked processes or MPI ranks."""
