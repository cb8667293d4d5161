"""Scenario files: their schema, sweeps and steps."""
