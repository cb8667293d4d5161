"""Scoring methods on labelled recordings."""
