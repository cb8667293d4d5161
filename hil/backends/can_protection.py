"""End-to-end protection of CAN messages: rolling counters and checksums, in both directions."""

import operator
from functools import reduce
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
lazy from crccheck import crc

from evrig_core.config import Settings
from evrig_core.errors import InputError, format_suggestion

PROFILE_1_COUNTER_MODULUS = 15  # AUTOSAR reserves the value 15
PROFILE_2_DATA_ID_COUNT = 16  # one for each value of the counter

type Byte = Annotated[int, Field(ge=0, le=0xFF)]


class ProtectionConfig(Settings):
    """A `protection.MESSAGE` table. `counter` and `checksum` name signals of that message."""

    counter: str | None = None
    checksum: str | None = None
    algorithm: Literal["xor", "sum", "crc8-sae-j1850", "autosar-p01", "autosar-p02"] | None = None
    data_id: Annotated[int, Field(ge=0, le=0xFFFF)] | None = None
    data_id_list: tuple[Byte, ...] | None = None

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if not (self.counter or self.checksum):
            raise ValueError("specify counter, checksum or both")
        if bool(self.checksum) != bool(self.algorithm):
            raise ValueError("checksum and algorithm are given together")
        if (self.algorithm == "autosar-p01") != (self.data_id is not None):
            raise ValueError("autosar-p01 needs data_id, and no other algorithm takes it")
        is_profile_2 = self.algorithm == "autosar-p02"
        if len(self.data_id_list or ()) != PROFILE_2_DATA_ID_COUNT * is_profile_2:
            raise ValueError("autosar-p02 needs 16 values in data_id_list; no other algorithm does")
        if (is_profile_2 or self.data_id is not None) and not self.counter:
            raise ValueError(f"{self.algorithm} needs counter")
        return self


class MessageProtection:
    """Protects the frames of one cantools `message`, and verifies those that are received."""

    def __init__(self, message: Any, config: ProtectionConfig) -> None:
        self._message, self._config = message, config
        signals = {s.name: s for s in message.signals if s.multiplexer_ids is None}
        self.signal_names = [*filter(None, (config.counter, config.checksum))]
        for name in self.signal_names:
            if name not in signals:
                hint = format_suggestion(name, signals)
                raise InputError(f"not every {message.name} frame has a signal {name!r}; {hint}")
        self._modulus, self._checksum_index = 1, 0
        if config.counter:
            counter = signals[config.counter]
            self._modulus = min(
                1 << counter.length, int(counter.maximum or 1 << counter.length) + 1
            )
            if config.algorithm == "autosar-p01":
                self._modulus = min(self._modulus, PROFILE_1_COUNTER_MODULUS)
        if config.checksum:
            checksum = signals[config.checksum]
            self._checksum_index, bit = divmod(checksum.start, 8)
            if (checksum.length, bit) != (8, 7 if checksum.byte_order == "big_endian" else 0):
                raise InputError(f"checksum = {config.checksum!r} must occupy exactly one byte")
        self._sent_count = 0
        self._received_counters: dict[int, int] = {}  # by identifier, which has a J1939 source

    def _decode_payload(self, payload: bytes) -> Any:
        return self._message.decode(payload, decode_choices=False, scaling=False)

    def _compute_checksum(self, payload: bytes, counter: int) -> int:
        config, index = self._config, self._checksum_index
        data = payload[:index] + payload[index + 1 :]
        match config.algorithm:
            case "xor":
                return reduce(operator.xor, data, 0)
            case "sum":
                return sum(data) & 0xFF
            case "autosar-p01":  # the polynomial of SAE J1850, without its inversions
                return int(crc.Crc8GsmA.calc((config.data_id or 0).to_bytes(2, "little") + data))
            case "autosar-p02":
                data_id = (config.data_id_list or ())[counter % PROFILE_2_DATA_ID_COUNT]
                return int(crc.Crc8Autosar.calc(data + bytes([data_id])))
        return int(crc.Crc8SaeJ1850.calc(data))

    def protect_payload(self, payload: bytes) -> bytes:
        """Return `payload` with the next value of the counter, and with its checksum."""
        counter, self._sent_count = self._sent_count % self._modulus, self._sent_count + 1
        if name := self._config.counter:
            raw = self._decode_payload(payload) | {name: counter}
            payload = bytes(self._message.encode(raw, scaling=False, strict=False))
        protected = bytearray(payload)
        if self._config.checksum:
            protected[self._checksum_index] = self._compute_checksum(payload, counter)
        return bytes(protected)

    def verify_payload(self, identifier: int, payload: bytes) -> bool:
        """Return whether a received frame is intact, and newer than the one before it."""
        config, payload = self._config, payload[: self._message.length]
        if len(payload) < self._message.length:
            return False
        counter = int(self._decode_payload(payload)[config.counter]) if config.counter else 0
        if config.checksum and (
            payload[self._checksum_index] != self._compute_checksum(payload, counter)
        ):
            return False
        # The first frame is rejected too, since its sender may have been repeating it for long.
        previous = self._received_counters.get(identifier, counter)
        self._received_counters[identifier] = counter
        return not config.counter or 0 < (counter - previous) % self._modulus <= self._modulus / 2
