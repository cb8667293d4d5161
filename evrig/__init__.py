"""The command line: it parses arguments, calls the library and prints results."""

lazy from importlib.metadata import version


def __getattr__(name: str) -> str:
    if name == "__version__":  # read on demand, as the metadata is slow to import
        return version("evrig")
    raise AttributeError(f"module 'evrig' has no attribute {name!r}")
