"""SCPI syntax on the instrument side: messages, headers and parameter types."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any, NamedTuple, Protocol

MAX_MESSAGE_BYTES = 1 << 26

ERROR_TEXTS = frozendict(
    {
        -102: "Syntax error",
        -104: "Data type error",
        -108: "Parameter not allowed",
        -109: "Missing parameter",
        -113: "Undefined header",
        -114: "Header suffix out of range",
        -161: "Invalid block data",
        -211: "Trigger ignored",
        -221: "Settings conflict",
        -222: "Data out of range",
        -223: "Too much data",
        -224: "Illegal parameter value",
        -230: "Data corrupt or stale",
        -350: "Queue overflow",
    }
)

type Argument = str | bytes


class ScpiError(Exception):
    """An entry for the error queue."""

    def __init__(self, code: int, text: str | None = None) -> None:
        self.code, self.text = code, text or ERROR_TEXTS[code]


class Command(NamedTuple):
    header: str
    arguments: list[Argument]


_HEADER_SYMBOLS = frozendict(
    {"[": "(?:", "]": ")?", "#": r"(\d{0,3})", "*": r"\*", "?": r"\?", "<": "(", ">": ")"}
)
_HEADER = re.compile(rb"[ \t\r]*([^\s;]*)")
_TOKEN = re.compile(rb"""("[^"\n]*"|'[^'\n]*'|\([^()\n]*\)|[^,;\n#"'(]+)|#([1-9])|([,;\n])|.""")


def read_message(stream: BufferedIOBase) -> list[Command] | None:
    """Return the commands of the next message, or None once the stream has ended."""
    line, position = stream.readline(MAX_MESSAGE_BYTES), 0
    commands: list[Command] = []
    while header := _HEADER.match(line, position):
        position, separator, parts = header.end(), b"", []
        arguments: list[Argument] = []
        while separator not in (b";", b"\n"):
            if not (token := _TOKEN.match(line, position)):
                return None  # truncated, or longer than MAX_MESSAGE_BYTES
            position, separator = token.end(), token[3]
            if token[2] and (size := line[position : position + int(token[2])]).isdigit():
                if int(size) > MAX_MESSAGE_BYTES:
                    return None
                position += len(size)
                end = position + int(size)
                if end >= len(line):  # the line feed that ended the line was data
                    line += stream.read(end - len(line)) + stream.readline(MAX_MESSAGE_BYTES)
                arguments.append(line[position:end])
                position = end
            elif not separator:
                parts.append(token[0])
            else:
                if text := b"".join(parts).strip():
                    arguments.append(text.decode("latin-1"))
                parts = []
        if header[1]:
            commands.append(Command(header[1].decode("latin-1").upper(), arguments))
        if separator == b"\n":
            break
    return commands


def _get_short_form(word: str) -> str:
    return re.sub("[a-z]", "", word)


def compile_header(header: str) -> re.Pattern[str]:
    """Compile a header as manuals print it, such as `[SOURce#:]VOLTage[:LEVel]`."""

    def translate_token(match: re.Match[str]) -> str:
        return (
            _HEADER_SYMBOLS.get(match[0]) or f"(?:{_get_short_form(match[0])}|{match[0].upper()})"
        )

    return re.compile(re.sub(r"[A-Za-z]+|[\[\]#*?<>]", translate_token, header))


class ParameterType(Protocol):
    """How a parameter is parsed from a command and formatted in a response."""

    def parse_value(self, text: str) -> Any: ...
    def format_value(self, value: Any) -> str: ...


_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:E[+-]?\d+)?)\s*(?:(|K|M|U|N)(V|VPP|A|S|HZ))?")
_PREFIXES = frozendict({"": 1.0, "K": 1e3, "M": 1e-3, "U": 1e-6, "N": 1e-9})


@dataclass(frozen=True)
class Number:
    """A number within limits. A `d` format makes it an integer; INF parses as `infinity`."""

    low: float
    high: float
    format: str = "+.6E"
    infinity: float | None = None

    def parse_value(self, text: str) -> Any:
        text = text.upper()
        if text in ("INF", "INFINITY") and self.infinity:
            return self.infinity
        if text in ("MIN", "MINIMUM", "MAX", "MAXIMUM"):
            value = self.low if text.startswith("MIN") else self.high
        elif len(text) < 256 and (match := _NUMBER.fullmatch(text)):
            is_megahertz = match.group(2, 3) == ("M", "HZ")
            value = float(match[1]) * (1e6 if is_megahertz else _PREFIXES[match[2] or ""])
        else:
            raise ScpiError(-104)
        if not self.low <= value <= self.high:
            raise ScpiError(-222)
        return round(value) if self.format.endswith("d") else value

    def format_value(self, value: Any) -> str:
        return format(value, self.format)


class Enumeration:
    """A mnemonic in its short or long form. It is stored and formatted in the short form."""

    def __init__(self, *words: str) -> None:
        self._words = {
            form: _get_short_form(word)
            for word in words
            for form in (_get_short_form(word), word.upper())
        }

    def parse_value(self, text: str) -> Any:
        if text.upper() not in self._words:
            raise ScpiError(-224)
        return self._words[text.upper()]

    def format_value(self, value: Any) -> str:
        return str(value)


@dataclass(frozen=True)
class Boolean:
    words: Sequence[str] = ("0", "1")

    def parse_value(self, text: str) -> Any:
        return Enumeration("OFF", "ON", "0", "1").parse_value(text) in ("ON", "1")

    def format_value(self, value: Any) -> str:
        return self.words[bool(value)]


class Text:
    def parse_value(self, text: str) -> Any:
        return text.strip("\"'")

    def format_value(self, value: Any) -> str:
        return f'"{value}"'


def encode_block(data: bytes, digits: int) -> bytes:
    """Return `data` as a definite-length block whose size has at least `digits` digits."""
    size = b"%0*d" % (digits, len(data))
    return b"#%d%b%b" % (len(size), size, data)
