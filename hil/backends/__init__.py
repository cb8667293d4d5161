"""The built-in drivers, one module or package for each kind of connection."""
