"""Drives the real binary as a user would, on this machine or in a cluster."""
