"""What the simulator, the instruments and the diagnosis exchange, and its file formats."""

lazy from evrig_core.errors import InputError
lazy from recordings.channels import Channel, Edges, LazyArray, Mark, Sampled
lazy from recordings.faults import Fault, FaultSpan, Truth, faults_of, label_of
lazy from recordings.formats import FileFormat, FormatWarning, ReadContext
lazy from recordings.journal import recover
lazy from recordings.machines import FaultKind, MachineType, NameplateSection
lazy from recordings.manifest import read_manifest
lazy from recordings.nameplate import Nameplate, Sensitivity
lazy from recordings.nameplate.bearing import Bearing, FaultOrders
lazy from recordings.recording import Recording, join
lazy from recordings.source import Bench, Replay, Source
lazy from recordings.storage import convert, describe, read, stream, write

__all__ = [
    "Bearing",
    "Bench",
    "Channel",
    "Edges",
    "Fault",
    "FaultKind",
    "FaultOrders",
    "FaultSpan",
    "FileFormat",
    "FormatWarning",
    "InputError",
    "LazyArray",
    "MachineType",
    "Mark",
    "Nameplate",
    "NameplateSection",
    "ReadContext",
    "Recording",
    "Replay",
    "Sampled",
    "Sensitivity",
    "Source",
    "Truth",
    "convert",
    "describe",
    "faults_of",
    "join",
    "label_of",
    "read",
    "read_manifest",
    "recover",
    "stream",
    "write",
]
