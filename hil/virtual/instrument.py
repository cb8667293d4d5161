"""What every virtual instrument shares: its command table, its settings and its error queue."""

import inspect
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

from hil.devices import FAST_SUFFIX
from hil.virtual.syntax import (
    Argument,
    Command,
    Number,
    ParameterType,
    ScpiError,
    compile_header,
    read_message,
)

ERROR_QUEUE_SIZE = 20

type Response = str | bytes | None


class Setting(NamedTuple):
    """A value that a header sets and queries. With `#` in the header, each channel has one."""

    header: str
    parameter_type: ParameterType
    default: Any


class _Route(NamedTuple):
    pattern: re.Pattern[str]
    kind: Literal["method", "set", "query"]
    name: str  # of the method or the setting
    argument_counts: range


def register_header[F: Callable[..., Response]](*headers: str) -> Callable[[F], F]:
    """Route `headers` to a method, which receives each `#` and `<A|B>`, then the arguments."""

    def attach_headers(method: F) -> F:
        vars(method)["headers"] = headers
        return method

    return attach_headers


class VirtualInstrument:
    """Executes messages as strictly as a real instrument: an invalid query only queues an error.

    `state` maps a setting's name to its value, or `(name, channel)` where each channel has one.
    """

    DRIVER: ClassVar[str]
    IDENTITY: ClassVar[str]
    SETTINGS: ClassVar[frozendict[str, Setting]] = frozendict()
    NO_ERROR: ClassVar[str] = '+0,"No error"'
    CHANNELS: ClassVar[int] = 1
    BLOCK_METHODS: ClassVar[tuple[str, ...]] = ()  # those that accept binary data
    RESOURCE = "TCPIP0::{host}::{port}::SOCKET"
    fast = False
    read_message = staticmethod(read_message)

    def __init__(self, model: str) -> None:
        self.model = model
        self.errors: list[ScpiError] = []
        self.state: dict[Any, Any] = {}
        self.busy_until = 0.0  # by time.monotonic; responses are delayed until then
        self.block_ending = b"\n"
        self.reset_state()

    def execute_message(self, commands: list[Command]) -> bytes:
        """Execute the commands of one message, and return the response."""
        responses: list[str | bytes] = []
        path = ""
        for header, arguments in commands:
            # After a semicolon, a header is relative to the path of the previous one.
            if path and header[0] not in ":*" and self._find_route(path + header):
                header = path + header
            header = header.removeprefix(":")
            if not header.startswith("*"):
                path = header[: header.rfind(":") + 1]
            try:
                if (response := self._execute_command(header, arguments)) is not None:
                    responses.append(response)
            except ScpiError as error:
                self.queue_error(error)
        if not responses:
            return b""
        ending = self.block_ending if isinstance(responses[-1], bytes) else b"\n"
        encoded = (a.encode("latin-1", "replace") if isinstance(a, str) else a for a in responses)
        return b";".join(encoded) + ending

    def queue_error(self, error: ScpiError) -> None:
        if len(self.errors) >= ERROR_QUEUE_SIZE:
            self.errors[-1] = ScpiError(-350)
        else:
            self.errors.append(error.with_traceback(None))

    @classmethod
    @lru_cache
    def _build_routes(cls) -> list[_Route]:
        routes = []
        for name, method in [*vars(base).items() for base in cls.__mro__]:
            for header in getattr(method, "headers", ()):
                pattern = compile_header(header)
                parameters = [*inspect.signature(method).parameters.values()][1 + pattern.groups :]
                is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
                min_count = sum(p.default is p.empty for p in parameters) - is_variadic
                argument_counts = range(min_count, 1 << 30 if is_variadic else len(parameters) + 1)
                routes.append(_Route(pattern, "method", name, argument_counts))
        for name, setting in cls.SETTINGS.items():
            routes.append(_Route(compile_header(setting.header), "set", name, range(1, 2)))
            routes.append(_Route(compile_header(f"{setting.header}?"), "query", name, range(2)))
        return routes

    @classmethod
    @lru_cache(1024)
    def _find_route(cls, header: str) -> tuple[_Route, tuple[str | None, ...]] | None:
        matches = ((route, route.pattern.fullmatch(header)) for route in cls._build_routes())
        return next(((route, match.groups()) for route, match in matches if match), None)

    def _execute_command(self, header: str, arguments: list[Argument]) -> Response:
        if len(header) > 200 or not (route_match := self._find_route(header)):
            raise ScpiError(-113)
        route, parts = route_match
        words = [part for part in parts if part and part.isalpha()]
        suffixes = [part for part in parts if part not in words]
        channel = [int(suffix) if suffix else self.get_default_channel() for suffix in suffixes]
        if not all(1 <= number <= self.CHANNELS for number in channel):
            raise ScpiError(-114)
        if len(arguments) not in route.argument_counts:
            raise ScpiError(-109 if len(arguments) < route.argument_counts.start else -108)
        texts = [argument for argument in arguments if isinstance(argument, str)]
        if len(texts) < len(arguments) and route.name not in self.BLOCK_METHODS:
            raise ScpiError(-104)
        if route.kind == "method":
            response: Response = getattr(self, route.name)(*channel, *words, *arguments)
            return response
        name = route.name
        key, parameter = (name, *channel) if channel else name, self.SETTINGS[name].parameter_type
        if route.kind == "set":
            return self.store_setting(key, parameter.parse_value(texts[0]))
        if texts and not (isinstance(parameter, Number) and texts[0][:3].upper() in ("MIN", "MAX")):
            raise ScpiError(-108)
        return parameter.format_value(parameter.parse_value(texts[0]) if texts else self.state[key])

    def describe_instrument(self, host: str, port: int) -> dict[str, Any]:
        """Return this instrument's table in a bench file."""
        return {"resource": self.RESOURCE.format(host=host, port=port), "driver": self.DRIVER}

    def list_enabled_outputs(self) -> list[int]:
        return [number for number in range(1, self.CHANNELS + 1) if self.is_on(number)]

    def is_on(self, output: int) -> bool:
        return False

    def get_default_channel(self) -> int:
        return 1

    def store_setting(self, key: Any, value: Any) -> Response:
        """Store a setting. A subclass overrides this to reject a conflict or to react."""
        self.state[key] = value
        return None

    @register_header("*RST")
    def reset_state(self) -> None:
        for name, setting in self.SETTINGS.items():
            channels = range(1, self.CHANNELS + 1)
            keys = [(name, n) for n in channels] if "#" in setting.header else [name]
            self.state |= dict.fromkeys(keys, setting.default)

    @register_header("*IDN?")
    def get_identity(self) -> str:
        return self.IDENTITY.format(self.model) + FAST_SUFFIX * self.fast

    @register_header("*CLS")
    def clear_status(self) -> None:
        self.errors.clear()

    @register_header("*OPC?")
    def query_completion(self) -> str:
        return "1"

    @register_header("*WAI", "*OPC")
    def wait_for_completion(self) -> None:
        """Do nothing: commands are executed sequentially."""

    @register_header("SYSTem:ERRor[:NEXT]?")
    def pop_error(self) -> str:
        if not self.errors:
            return self.NO_ERROR
        error = self.errors.pop(0)
        text = " ".join(error.text.replace('"', "'").split())
        return f'{error.code:+d},"{text.encode("ascii", "replace").decode()}"'
