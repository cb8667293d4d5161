"""Condition monitoring: indicators, baselines, trend and remaining life."""
