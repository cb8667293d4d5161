"""The base class of every simulated machine: its clock, its commands and its ground truth."""

import bisect
import math
import operator
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from evrig_core.config import Settings, check_keys, validate_config
from evrig_core.errors import InputError, add_error_context, format_suggestion
from evrig_core.intervals import Ramp
from recordings.faults import Fault, Truth, label_of
from recordings.nameplate import Nameplate
from recordings.recording import Recording, join
from recordings.source import Bench, Capabilities, FaultSpec
from simulator.faults import ChannelFault, FaultList, InjectedFault, MainsHum, TimedFault
from simulator.parameters import MachineParameters
from simulator.profiles import Setpoint, read_profiles
from simulator.random import Scatter, create_rng
from simulator.sensors.channels import ChannelSpec
lazy from simulator.integrator import Recorder, SimulationContext

MAX_READ_S = 7200.0  # longer runs are read in blocks
MAX_FAULTS = 1024
CHUNK_S = 1.0  # a read is integrated in chunks, which bounds the working memory
MIN_STEP_S = 1e-6


class SimulatedBench[P: MachineParameters](Bench):
    """A machine whose equations of motion are integrated as it is read.

    Time 0 is the end of the settling time. Nothing is compiled or integrated before the first
    `read`. To add a machine, subclass `SimulatedMachine`.

    Parameters
    ----------
    parameters : mapping, optional
        Values for the fields of `Parameters`.
    seed, unit : int
        Select the specimen, that is, the draw of the manufacturing variation.
    run : int
        Selects the noise, together with `seed` and `unit`.
    channels : iterable of str, optional
        Names of the channels to record. The default is `DEFAULT`.
    **keys
        Parameters as keywords, such as ``rpm=500``. They override those in `parameters`.

    Attributes
    ----------
    MACHINE : str
        Name of the machine type in scenario files. It is hashed into the random seeds.
    Parameters, Setpoints : type
        Models of all parameters, and of those that `set` can change during a run.
    FAULTS : mapping of str to type
        Model of each fault, by its `kind`.
    CHANNELS : mapping of str to ChannelSpec
        The channels that the machine can record with its default parameters.
    DEFAULT, WIRED : tuple of str
        The channels recorded by default, and those that a bench wires to a DAQ.
    SWITCHABLE_FAULTS : sequence of dict
        The faults that a relay can cause on a real rig.
    duration_s : float or None
        Length of the profile or drive cycle [s], if there is one.

    Raises
    ------
    InputError
        If a parameter or a channel is unknown or out of range.
    """

    MACHINE: ClassVar[str]
    Parameters: type[P]
    Setpoints: ClassVar[type[Settings]]
    FAULTS: ClassVar[Mapping[str, type[TimedFault]]]
    CHANNELS: ClassVar[Mapping[str, ChannelSpec]]
    DEFAULT: ClassVar[tuple[str, ...]]
    WIRED: ClassVar[tuple[str, ...]]
    SWITCHABLE_FAULTS: ClassVar[Sequence[FaultSpec]] = ()

    def __init__(
        self,
        parameters: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        unit: int = 0,
        run: int = 0,
        channels: Iterable[str] | None = None,
        **keys: Any,
    ) -> None:
        self.parameters = validate_config(self.Parameters, _merge_keys(parameters or {}, keys))
        self.channels = self._parse_channels(self.DEFAULT if channels is None else channels)
        indices = {"seed": seed, "unit": unit, "run": run}
        for name, value in indices.items():
            if not hasattr(value, "__index__") or value < 0:
                raise InputError(f"{name}: should be a non-negative integer, got {value!r:.60}")
        self.seed, self.unit, self.run = map(operator.index, indices.values())
        initial = {name: getattr(self.parameters, name) for name in self.Setpoints.model_fields}
        self._setpoints: dict[str, Setpoint] = {
            name: Ramp(-math.inf, -math.inf, value, value) for name, value in initial.items()
        }
        self.duration_s: float | None = None
        self.oversampling = self._select_oversampling()
        self._check_setpoints(initial)
        self.nameplate = self._create_nameplate(initial.get("rpm"))
        if self.parameters.profile:
            self._load_profile(self.parameters.profile)
        self._faults = FaultList()
        self._injection_count = 0
        self._error: InputError | None = None
        self._observed_faults: set[Fault] = set()
        self._integrator: Recorder | None = None
        # Summed exactly, so that ten reads of 0.1 s end at the same time as one of 1 s.
        self._elapsed_s = Fraction(0)
        self._provenance = frozendict(
            source="simulator",
            machine=self.MACHINE,
            **{name: getattr(self, name) for name in indices},
            parameters=self.parameters.model_dump(mode="json", exclude_unset=True),
        )

    @abstractmethod
    def describe_machine(self) -> Mapping[str, Any]:
        """Return the nameplate keys other than `rpm`; keys whose value is None are omitted."""

    @abstractmethod
    def _create_integrator(self, context: SimulationContext) -> Recorder:
        """Create the integrator in its initial state."""

    def _select_oversampling(self) -> int:
        """Return the number of integration steps per sample."""
        return self._count_steps_per_sample(1 / self.parameters.rate_hz, math.inf)

    def _check_setpoints(self, setpoints: Mapping[str, float]) -> None:
        """Reject set-points that are within their bounds but infeasible with these parameters."""

    def _check_fault(self, fault: TimedFault) -> None:
        """Reject a fault that is within its bounds but infeasible with these parameters."""

    @property
    def time_s(self) -> float:
        """End time of the last `read` [s]."""
        return round(float(self._elapsed_s), 10)

    @property
    def command_delay_s(self) -> float:
        """Time [s] from the end of the last `read` until a command acts, for the sensor filters."""
        return self._integrator.integrated_s - self.time_s if self._integrator else 0.0

    @property
    def channel_specs(self) -> Mapping[str, ChannelSpec]:
        """The channels that this machine can record with its parameters."""
        return self.CHANNELS

    @property
    def capabilities(self) -> Capabilities:
        """The set-points' bounds, with the `rpm` that `check` accepts, and `SWITCHABLE_FAULTS`."""
        fields = self.Setpoints.model_json_schema()["properties"]
        ranges = {name: (field["minimum"], field["maximum"]) for name, field in fields.items()}
        if "rpm" in ranges:
            minimum, maximum = ranges["rpm"]
            candidates = [*range(100 * int(minimum // 100 + 1), math.ceil(maximum), 100), maximum]
            count = bisect.bisect_left(candidates, True, key=self._is_too_fast)
            ranges["rpm"] = (minimum, [minimum, *candidates][count])
        return Capabilities(ranges, self.SWITCHABLE_FAULTS)

    def _is_too_fast(self, rpm: float) -> bool:
        try:
            self._check_setpoints({"rpm": rpm})
        except InputError:
            return True
        return False

    def check(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec] = ()) -> None:
        self._parse_setpoints(setpoints)
        if len(faults) > MAX_FAULTS:
            raise InputError(f"faults: at most {MAX_FAULTS} at once, got {len(faults)}")
        for fault in faults:
            self._parse_fault(fault)

    def set(self, *, ramp_s: float = 0.0, **setpoints: float) -> None:
        if not (isinstance(ramp_s, Real) and 0 <= ramp_s < math.inf):
            raise InputError(f"ramp_s: should be 0 or more seconds, got {ramp_s!r:.60}")
        start_s = self.time_s if self._integrator or ramp_s else -math.inf
        for name, value in self._parse_setpoints(setpoints).items():
            current = self._setpoints[name].evaluate(self.time_s)
            self._setpoints[name] = Ramp(start_s, start_s + ramp_s, current, value)
            if name == "rpm" and start_s < 0:
                self.nameplate = self._create_nameplate(value)

    def inject(self, fault: FaultSpec = frozendict(), **keys: Any) -> None:
        """Start a fault, given as a mapping or as keywords such as ``kind="outer"``."""
        spec = self._parse_fault(_merge_keys(fault, keys))
        if len(self._faults) >= MAX_FAULTS:
            raise InputError(f"faults: at most {MAX_FAULTS} at once")
        start_s = max(spec.start_s, self.time_s) if self._integrator or spec.start_s else -math.inf
        rng = self._create_rng(f"fault {self._injection_count}")
        self._injection_count += 1
        self._faults.append(InjectedFault(spec, start_s, spec.stop_s or math.inf, rng))

    def clear(self) -> None:
        self._faults.clear()

    def read(self, seconds: float) -> Recording:
        if not (isinstance(seconds, Real) and 0 <= seconds <= MAX_READ_S):
            raise InputError(
                f"seconds: should be from 0 to {MAX_READ_S:g}, got {seconds!r:.60}; "
                "read a longer run in blocks"
            )
        chunk_count, remainder_s = divmod(float(seconds), CHUNK_S)
        durations_s = [CHUNK_S] * int(chunk_count) + [remainder_s] * (remainder_s > 0)
        chunks = [self._read_chunk(duration_s) for duration_s in durations_s or [0.0]]
        return chunks[0] if len(chunks) == 1 else join(chunks)

    def create_scatter(self, name: str) -> Scatter:
        """Create the source of this specimen's manufacturing variation.

        Parameters
        ----------
        name : str
            Name of the random stream. Equal names give equal draws in every run of the specimen.

        Returns
        -------
        Scatter
        """
        rng = create_rng(self.MACHINE, "specimen", self.seed, self.unit, name)
        return Scatter(rng, self.parameters.scatter)

    def _create_rng(self, name: str) -> np.random.Generator:
        """Create this run's random stream `name`."""
        return create_rng(self.MACHINE, "noise", self.seed, self.unit, self.run, name)

    def _read_chunk(self, duration_s: float) -> Recording:
        """Integrate and record the next `duration_s`."""
        if self._integrator is None:
            context = SimulationContext(
                {name: self.channel_specs[name] for name in self.channels},
                self._setpoints,
                self._faults,
                self.oversampling,
                self.create_scatter,
                self._create_rng,
            )
            self._integrator = self._create_integrator(context)
        if self._error:
            raise self._error
        start_s = self.time_s
        self._elapsed_s += Fraction(duration_s)
        span_s = (start_s, self.time_s)
        try:
            channels, marks = self._integrator.record_channels(span_s)
        except InputError as error:
            self._error = error  # a machine that has failed cannot continue
            raise
        spans = tuple(self._integrator.collect_fault_spans(*span_s))
        self._observed_faults.update(span.fault for span in spans)
        self._faults[:] = [fault for fault in self._faults if fault.stop_s > span_s[1]]
        truth = Truth(label_of(self._observed_faults), spans)
        return Recording(channels, self.nameplate, tuple(marks), self._provenance, truth, span_s)

    def _count_steps_per_sample(self, default_step_s: float, max_step_s: float) -> int:
        """Return the oversampling factor for `step_us`, or else for `default_step_s`."""
        step_us = self.parameters.step_us
        if step_us and step_us * 1e-6 > max_step_s:
            raise InputError(
                f"step_us: {step_us:g} is too large for the dynamics of this {self.MACHINE}; "
                f"specify at most {math.floor(max_step_s * 1e7) / 10:g}, or omit it"
            )
        step_s = step_us * 1e-6 if step_us else default_step_s
        return math.ceil(1 / (self.parameters.rate_hz * step_s) - 1e-9)

    def _load_profile(self, path: str) -> None:
        """Replace the set-points that the CSV file `path` names."""
        profiles = read_profiles(path)
        with add_error_context(path):
            check_keys(profiles, self.Setpoints.model_fields)
            for name, profile in profiles.items():
                minimum, maximum = profile.values.min(), profile.values.max()
                self._parse_setpoints({name: minimum})
                self._parse_setpoints({name: maximum})
                self._setpoints[name], self.duration_s = profile, self.duration_s or profile.stop_s
                if name == "rpm":
                    self.nameplate = self._create_nameplate(minimum if minimum == maximum else None)

    def _create_nameplate(self, rpm: float | None) -> Nameplate:
        """Create the nameplate for the nominal speed `rpm`, which is None if the speed varies."""
        keys = {"rpm": rpm or None, **self.describe_machine()}
        return validate_config(Nameplate, {k: v for k, v in keys.items() if v is not None})

    def _find_recorded(self, *names: str) -> str | None:
        """Return the first of `names` that is a recorded channel."""
        return next((name for name in names if name in self.channels), None)

    def _parse_channels(self, channels: Iterable[str]) -> tuple[str, ...]:
        """Validate channel names and remove duplicates."""
        is_sequence = isinstance(channels, Iterable) and not isinstance(channels, str)
        names = tuple(dict.fromkeys(map(str, channels if is_sequence else [channels])))
        for name in names or [""]:
            if name not in self.channel_specs:
                cause = f"the {self.MACHINE} has no {name!r:.60}" if names else "is empty"
                raise InputError(
                    f"channels: {cause}; {format_suggestion(name, self.channel_specs)}"
                )
        return names

    def _parse_setpoints(self, setpoints: Mapping[str, float]) -> dict[str, float]:
        """Validate set-points against their bounds and this machine."""
        values = validate_config(self.Setpoints, dict(setpoints)).model_dump(exclude_unset=True)
        self._check_setpoints(values)
        return values

    def _parse_fault(self, fault: object) -> TimedFault:
        """Validate a fault specification against its model and this machine."""
        if not isinstance(fault, Mapping) or "kind" not in fault:
            kinds = format_suggestion("", self.FAULTS)
            raise InputError(f"a fault is a table with a kind; {kinds}; got {fault!r:.60}")
        if (kind := str(fault["kind"])) not in self.FAULTS:
            kinds = format_suggestion(kind, self.FAULTS)
            raise InputError(f"kind: this machine has no fault {kind!r:.60}; {kinds}")
        with add_error_context(f"{kind} fault"):
            spec = validate_config(self.FAULTS[kind], dict(fault))
            if isinstance(spec, ChannelFault):
                is_hum = isinstance(spec, MainsHum)
                names = [
                    name for name in self.channels if self.channel_specs[name].span or not is_hum
                ]
                if not any(map(spec.affects_channel, names)):
                    raise InputError(
                        f"channel: {spec.channel!r:.60} is not a recorded channel that this fault "
                        f"can affect; {format_suggestion(spec.channel or '', names or ['none'])}"
                    )
            self._check_fault(spec)
        return spec


def _merge_keys(table: object, keys: Mapping[str, Any]) -> object:
    """Return `table` updated with `keys`. Anything but a mapping is left for its validation."""
    return {**table, **keys} if isinstance(table, Mapping) else table
