"""The supervisor, which owns acquisition, limits and outputs, and the client that commands it."""
