"""A synthetic source whose sample values are the verdicts that a monitor should give."""

import json

import numpy as np

from recordings import Nameplate, Recording, Sampled

RATE_HZ = 1000.0
LABELS = ("healthy", "undecided", "outer", "inner", "error")


def create_signal(*intervals, name="vibration"):
    """Return a recording of consecutive (label, duration [s]) intervals, with a small tone."""
    codes = [np.full(round(RATE_HZ * seconds), LABELS.index(label)) for label, seconds in intervals]
    values = np.concatenate(codes).astype(np.float32)
    values += 0.1 * np.sin(2 * np.pi * 50 * np.arange(values.size) / RATE_HZ)
    return Recording({name: Sampled(values, RATE_HZ, "g")}, Nameplate(channel=name))


class LevelDecoder:
    """A streaming method that reports the label which the latest block encodes."""

    def __init__(self, nameplate):
        self._name = nameplate.channel[0]

    def feed(self, block):
        assert block.truth is None
        self._label = LABELS[round(float(np.nan_to_num(block[self._name].values).mean()))]
        if self._label == "error":
            raise RuntimeError("scripted failure")

    def verdict(self):
        return self._label


def read_events(directory, kind=None):
    """Return the lines of a monitor's log, or those of one kind."""
    events = map(json.loads, (directory / "monitor.jsonl").read_text().splitlines())
    return [event for event in events if kind in (None, event["event"])]
