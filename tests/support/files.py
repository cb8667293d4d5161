"""Signals and accessors that the tests of file formats share."""

import numpy as np

X, Y = np.random.default_rng(0).normal(size=(2, 50))
T = np.arange(50) / 200


def get_rates(recording):
    return {name: channel.rate_hz for name, channel in recording.channels.items()}


def get_left_out(recording):
    """Return the reason for each name that is left out."""
    return dict(entry[:-1].split(" (", 1) for entry in recording.provenance.get("left_out", ()))
