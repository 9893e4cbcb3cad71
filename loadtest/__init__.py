"""Whole-system measurements of Fissile, beside other proxies. See `python -m loadtest --help`."""
