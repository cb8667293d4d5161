"""Feature extraction: from a recording to one feature array per analysis window."""
