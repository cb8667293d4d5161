"""Diagnosis methods: the default, a trained model, a user's function, or one to be trained."""

import inspect
import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from diagnosis.monitor import BLOCK_S, MachineMonitor, Monitor, diagnose, monitor_for
from diagnosis.verdict import Verdict
from evrig_core.errors import InputError, format_suggestion
from evrig_core.filesystem import PathLike, validate_input_path
from evrig_core.intervals import TIME_TOLERANCE_S
from evrig_core.user_code import describe_exception, load_object
from hil.errors import is_interruption
from recordings.nameplate import Nameplate
from recordings.recording import Recording, join
from recordings.source import Replay, Source
lazy from diagnosis.condition.baseline import Baseline
lazy from diagnosis.models.methods import METHODS
lazy from diagnosis.models.model import Model
lazy from recordings.manifest import get_number

DEFAULT_METHOD = "default"
UPDATE_INTERVAL_S = 0.5  # between two calls of a whole-recording method in a session
INITIAL_VERDICT = Verdict("undecided", reason="no signal yet")


@runtime_checkable
class Estimator(Protocol):
    """A classifier with the scikit-learn interface."""

    fit: Callable[..., Any]
    predict: Callable[..., Any]


type MethodSpec = (
    PathLike
    | Callable[[Recording], Verdict | str]
    | type[Monitor]
    | Estimator
    | Model
    | Baseline
    | None
)


class MethodError(InputError):
    """A user's method raised an exception, or returned neither a Verdict nor a label."""


@dataclass(frozen=True)
class Method:
    """A method as the user specified it, so that a worker process can load it again."""

    spec: MethodSpec
    directory: Path

    @property
    def name(self) -> str:
        if isinstance(self.spec, str | Path):
            return self.spec if isinstance(self.spec, str) else self.spec.name
        return str(getattr(self.spec, "__name__", type(self.spec).__name__))

    def load_target(self) -> Any:
        """Return the function, estimator or Model that `spec` refers to."""
        if isinstance(self.spec, Path):
            return _load_model(self.spec, self.spec.stat().st_mtime_ns)
        return load_object(self.spec, self.directory) if isinstance(self.spec, str) else self.spec


class PipelineMethod(Method):
    """An untrained method of the registry `evrig.methods`; `name` is its key."""


class EstimatorMethod(Method):
    """A user's untrained scikit-learn estimator."""


class TrainedMethod(Method):
    """A method that needs no training. This base class wraps a user's function."""

    def load_function(self) -> Callable[..., Any]:
        """Return the function from a recording to a Verdict or a label."""
        return self.load_target()  # type: ignore[no-any-return]

    def diagnose_recording(self, recording: Recording) -> Verdict:
        """Return the verdict on `recording`; raise MethodError if the function fails."""
        return self.parse_verdict(self.call_user_code(self.load_function(), recording.blind()))

    def call_user_code(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return the result of `function`; raise MethodError in place of its exception."""
        try:
            return function(*arguments, **options)
        except (Exception, SystemExit) as error:
            if is_interruption(error):
                raise
            raise MethodError(f"{self.name}: {describe_exception(error)}") from error

    def parse_verdict(self, result: object) -> Verdict:
        """Return the Verdict or label `result` as a Verdict; raise MethodError if it is neither."""
        if not isinstance(result, Verdict | str):
            raise MethodError(f"{self.name}: returned {result!r:.60}, not a Verdict or a label")
        return Verdict.of(result) if isinstance(result, str) else result

    def diagnose_file(self, read: Callable[[], Recording], stream: Callable[[], Source]) -> Verdict:
        """Return the verdict on a file, opened by `stream` if the method can, else by `read`."""
        return self.diagnose_recording(read())

    def apply_columns(self, columns: Mapping[str, str]) -> Self:
        """Return this method for one row of a manifest."""
        return self

    def create_monitor(self, nameplate: Nameplate, memory_s: float) -> Monitor:
        """Return a monitor that applies this method to the last `memory_s` of a live signal."""
        return SlidingWindowMonitor(self, memory_s)


class StreamingMethod(TrainedMethod):
    """A user's class with `feed` and `verdict`, which is constructed with the nameplate."""

    def diagnose_recording(self, recording: Recording) -> Verdict:
        return self.diagnose_file(lambda: recording, lambda: Replay(recording))

    def diagnose_file(self, read: Callable[[], Recording], stream: Callable[[], Source]) -> Verdict:
        with stream() as source:
            monitor = UserMonitor(self, source.nameplate)
            for block in source.blocks(BLOCK_S):
                monitor.feed(block)
        return monitor.verdict()

    def create_monitor(self, nameplate: Nameplate, memory_s: float) -> Monitor:
        return UserMonitor(self, nameplate, memory_s)


class BuiltinMethod(TrainedMethod):
    """A method whose function is part of evrig, and accepts a Source."""

    def diagnose_file(self, read: Callable[[], Recording], stream: Callable[[], Source]) -> Verdict:
        with stream() as source:
            return self.load_function()(source)  # type: ignore[no-any-return]


class ModelMethod(BuiltinMethod):
    """A trained Model, or the path of a model file."""

    def load_function(self) -> Callable[..., Any]:
        return self.load_target().diagnose  # type: ignore[no-any-return]


class DefaultMethod(BuiltinMethod):
    """The training-free diagnosis of the nameplate's machine type."""

    def load_target(self) -> Any:
        return diagnose

    def create_monitor(self, nameplate: Nameplate, memory_s: float) -> Monitor:
        return monitor_for(nameplate, memory_s=memory_s)


@dataclass(frozen=True)
class BaselineMethod(BuiltinMethod):
    """The default diagnosis with a Baseline, or with the path of a baseline file."""

    load: float | None = None

    def load_target(self) -> Baseline:
        if isinstance(self.spec, Path):
            return _load_baseline(self.spec, self.spec.stat().st_mtime_ns)
        return super().load_target()  # type: ignore[no-any-return]

    def load_function(self) -> Callable[..., Any]:
        return partial(self.load_target().diagnose, load=self.load)

    def apply_columns(self, columns: Mapping[str, str]) -> Self:
        return replace(self, load=get_number(columns, self.load_target().load_name))

    def create_monitor(self, nameplate: Nameplate, memory_s: float) -> Monitor:
        return self.load_target().create_monitor(nameplate, memory_s=memory_s, load=self.load)


def resolve_method(
    method: MethodSpec = None,
    model: PathLike | None = None,
    baseline: Baseline | PathLike | None = None,
    load: float | None = None,
) -> Method:
    """Return the Method subclass for the arguments, or raise InputError."""
    if baseline is not None:
        if method not in (None, DEFAULT_METHOD) or model is not None:
            message = "baseline extends the default diagnosis; specify no other method or model"
            raise InputError(message, parameters=("baseline", "method", "model"))
        spec = (
            baseline if isinstance(baseline, Baseline) else validate_input_path(baseline).resolve()
        )
        (resolved := BaselineMethod(spec, Path.cwd(), load)).load_target()
        return resolved
    if load is not None:
        raise InputError("load applies only with a baseline", parameters=["baseline"])
    if method is not None and model is not None:
        raise InputError("specify method or model, not both", parameters=("method", "model"))
    if isinstance(path := model or method, str | os.PathLike) and _is_baseline_file(Path(path)):
        return resolve_method(baseline=path)
    target = Path(model) if model is not None else DEFAULT_METHOD if method is None else method
    if isinstance(target, Path):
        target = validate_input_path(target).resolve()
    return _select_class(Method(target, Path.cwd()))(target, Path.cwd())


def _is_baseline_file(path: Path) -> bool:
    """Return whether `path` is a file that starts as a baseline does."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        return b'"evrig-baseline"' in file.read(64)
    return False


def _select_class(method: Method) -> type[Method]:
    """Return the subclass of Method that fits `method.spec`."""
    if isinstance(name := method.spec, str) and ":" not in name:
        if name == DEFAULT_METHOD or name in METHODS:
            return DefaultMethod if name == DEFAULT_METHOD else PipelineMethod
        message = f"no method is named {name!r} (a user-defined one is module:name)"
        if Path(name).is_file():
            raise InputError(f"{message}; specify a trained one as model", parameters=["model"])
        raise InputError(f"{message}; {format_suggestion(name, [DEFAULT_METHOD, *METHODS])}")
    if isinstance(target := method.load_target(), Estimator):
        return EstimatorMethod
    if any(is_defined := [callable(getattr(target, name, None)) for name in ("feed", "verdict")]):
        if all(is_defined) and isinstance(target, type):
            return StreamingMethod
        if isinstance(target, type) or not callable(target):
            message = "a streaming method must be a class, not an instance, with feed and verdict"
            raise InputError(f"{method.name}: {message}")
    if callable(target):
        return DefaultMethod if target is diagnose else TrainedMethod
    if isinstance(target, Model):
        return ModelMethod
    if isinstance(target, Baseline):
        return BaselineMethod
    raise InputError(f"{method.name}: is neither a function nor an estimator nor a streaming class")


def resolve_trained_method(
    method: MethodSpec,
    model: PathLike | None,
    baseline: Baseline | PathLike | None = None,
    load: float | None = None,
) -> TrainedMethod:
    """Like `resolve_method`, but raise InputError for a method that needs training."""
    if not isinstance(resolved := resolve_method(method, model, baseline, load), TrainedMethod):
        message = f"{resolved.name}: must be trained first; specify the result of train as model"
        raise InputError(message, parameters=["model"])
    return resolved


@lru_cache(maxsize=4)
def _load_model(path: Path, _modified_ns: int) -> Model:
    return Model.load(path)


@lru_cache(maxsize=4)
def _load_baseline(path: Path, _modified_ns: int) -> Baseline:
    return Baseline.load(path)


class SlidingWindowMonitor:
    """Apply a whole-recording method to the last `memory_s`, every `UPDATE_INTERVAL_S`."""

    def __init__(self, method: TrainedMethod, memory_s: float) -> None:
        self._method, self._memory_s = method, memory_s
        self._blocks: deque[Recording] = deque()
        self._unevaluated_s, self._verdict = 0.0, INITIAL_VERDICT

    def feed(self, block: Recording) -> None:
        self._blocks.append(block)
        while self._blocks[0].stop_s <= block.stop_s - self._memory_s + TIME_TOLERANCE_S:
            self._blocks.popleft()
        self._unevaluated_s += block.seconds
        if self._unevaluated_s >= UPDATE_INTERVAL_S - TIME_TOLERANCE_S:
            self._verdict = self._method.diagnose_recording(join(self._blocks))
            self._unevaluated_s = 0.0

    def verdict(self) -> Verdict:
        return self._verdict


class UserMonitor(MachineMonitor):
    """An instance of a user's streaming class, which is scheduled as a built-in monitor is."""

    def __init__(
        self, method: StreamingMethod, nameplate: Nameplate, memory_s: float | None = None
    ) -> None:
        super().__init__(nameplate, memory_s=memory_s)
        monitor_class = method.load_target()
        parameters = inspect.signature(monitor_class).parameters.values()
        has_memory = any(p.name == "memory_s" or p.kind is p.VAR_KEYWORD for p in parameters)
        is_required = any(p.name == "memory_s" and p.default is p.empty for p in parameters)
        # On a file, the class's own default applies, since it may not accept None.
        options = {"memory_s": memory_s} if has_memory and (memory_s or is_required) else {}
        self._method = method
        self._monitor = method.call_user_code(monitor_class, nameplate, **options)

    def feed(self, block: Recording) -> None:
        self._method.call_user_code(self._monitor.feed, block.blind())

    def verdict(self) -> Verdict:
        return self._method.parse_verdict(self._method.call_user_code(self._monitor.verdict))

    def get_update_interval_s(self, total_rate_hz: float) -> float:
        get_interval_s = getattr(self._monitor, "get_update_interval_s", lambda _: 0.0)
        return float(self._method.call_user_code(lambda: float(get_interval_s(total_rate_hz))))
