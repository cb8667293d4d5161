"""Infrastructure without domain knowledge, shared by every other package of evrig."""
