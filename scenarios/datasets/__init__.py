"""Generating and loading labelled datasets."""
