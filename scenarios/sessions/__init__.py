"""Timelines executed on a bench."""
