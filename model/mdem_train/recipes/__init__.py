"""Whole experiments, each run with `python -m`."""
