"""Reloads under every kind of traffic: what the workload `reload` and its test share."""
