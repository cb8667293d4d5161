"""A recording's metadata as JSON, as stored in `.nc`, MAT and WAV files and in journals."""

import json
from collections.abc import Mapping
from typing import Any

from evrig_core.config import validate_config
from evrig_core.errors import InputError
from recordings.channels import Mark
from recordings.faults import Fault, FaultSpan, Truth
from recordings.nameplate import Nameplate, get_empty_nameplate

FORMAT_VERSION = 1
_ENCODER = json.JSONEncoder(default=lambda v: dict(v) if isinstance(v, Mapping) else v.tolist())


def encode_json(value: object) -> str:
    """Return `value` as JSON, with NumPy numbers and any Mapping converted to built-in types."""
    return _ENCODER.encode(value)


def encode_metadata(recording: Any) -> dict[str, Any]:
    """Return all of a Recording except its channels, as values for `encode_json`."""
    truth = recording.truth
    return {
        "evrig_format": FORMAT_VERSION,
        "span_s": [float(recording.start_s), float(recording.stop_s)],
        "nameplate": recording.nameplate.model_dump(mode="json", exclude_unset=True),
        "provenance": dict(recording.provenance),
        "marks": recording.marks,
        "truth": truth and {"label": truth.label, "spans": truth.spans},
    }


def decode_metadata(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments of the Recording that `encode_metadata` encoded as `fields`."""
    if (version := fields.get("evrig_format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"written in format {version}; upgrade evrig to read it")
    if truth := fields["truth"]:
        # A journal stores the two fields as a list.
        label, spans = truth if isinstance(truth, list) else (truth["label"], truth["spans"])
        truth = Truth(label, tuple(FaultSpan(Fault(*fault), *times_s) for fault, *times_s in spans))
    start_s, stop_s = map(float, fields["span_s"])
    keys = fields.get("nameplate")
    return {
        "nameplate": validate_config(Nameplate, keys, "nameplate")
        if keys
        else get_empty_nameplate(),
        "marks": tuple(
            Mark(kind, float(a), float(b), name) for kind, a, b, name in fields["marks"]
        ),
        "provenance": dict(fields.get("provenance", {})),
        "truth": truth,
        "span_s": (start_s, stop_s),
    }
