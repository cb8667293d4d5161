"""Condition monitoring of files and manifests: tables, trends, and a station's results."""
