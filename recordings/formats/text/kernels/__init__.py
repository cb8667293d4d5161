"""Compiled code for large tables. Importing it loads numba, which takes about half a second."""
