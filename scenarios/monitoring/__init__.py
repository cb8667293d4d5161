"""Continuous diagnosis of a bench, a file or a simulation, with a log and a live page."""
