"""A virtual variable-speed drive on Modbus TCP, with the register map of ABB's drive profile."""

import struct
import threading
import time
from collections.abc import Callable
from io import BufferedIOBase
from typing import Any

from hil.virtual.syntax import Command

CONTROL, REFERENCE, STATUS, SPEED = 0, 1, 3, 4
LOSS_ACTION, LOSS_TIME = 5813, 5815  # parameters 58.14, and 58.16 in units of 0.1 s
READY, RUN, RESET_BIT = 0x047E, 0x047F, 0x0080
RUNNING_BIT, TRIPPED_BIT = 0x0004, 0x0008
COIL_COUNT = 32
WATCHDOG_INTERVAL_S = 0.02
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE = 1, 2, 3
READ_COILS, READ_HOLDING, READ_INPUT = 1, 3, 4
WRITE_COIL, WRITE_REGISTER, WRITE_REGISTERS = 5, 6, 16
FUNCTIONS = (READ_COILS, READ_HOLDING, READ_INPUT, WRITE_COIL, WRITE_REGISTER, WRITE_REGISTERS)
MBAP_HEADER = struct.Struct(">HHHB")  # transaction, protocol, length, device


class ModbusError(Exception):
    """An exception response, whose argument is its code."""


class VirtualDrive:
    """The reference is 1 count per rpm. `on_change` is called after every change of an output.

    With a loss action set, a running drive trips and releases its coils if the writes stop.
    """

    RESOURCE = "{host}:{port}"
    busy_until = 0.0

    def __init__(self, lock: threading.RLock) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.registers = dict.fromkeys([*range(16), LOSS_ACTION, LOSS_TIME], 0)
        self.coils = dict.fromkeys(range(COIL_COUNT), False)
        self._lock, self._written_at = lock, 0.0

    @property
    def rpm(self) -> float:
        return float(self.registers[SPEED])

    def describe_instrument(self, host: str, port: int) -> dict[str, Any]:
        return {
            "driver": "modbus",
            "host": host,
            "port": port,
            "start": [
                {"address": CONTROL, "value": word} for word in (READY | RESET_BIT, READY, RUN)
            ],
            "stop": [{"address": CONTROL, "value": READY}],
            "running": {"address": STATUS, "mask": RUNNING_BIT},
            "watchdog": [{"address": LOSS_ACTION, "value": 1}, {"address": LOSS_TIME, "value": 20}],
        }

    def list_enabled_outputs(self) -> list[int]:
        """Return 1 for the running drive, and 2 onwards for the coils."""
        states = [self.registers[STATUS] & RUNNING_BIT, *self.coils.values()]
        return [number for number, is_on in enumerate(states, 1) if is_on]

    @staticmethod
    def read_message(stream: BufferedIOBase) -> list[Command] | None:
        if len(header := stream.read(MBAP_HEADER.size)) < MBAP_HEADER.size:
            return None
        size = MBAP_HEADER.unpack(header)[2] - 1
        if size < 1 or len(request := stream.read(size)) < size:
            return None
        return [Command("WRITE?" if request[0] >= WRITE_COIL else "READ?", [header, request])]

    def execute_message(self, commands: list[Any]) -> bytes:
        header, request = commands[0].arguments
        try:
            response = request[:1] + self._execute_request(request[0], request[1:])
        except ModbusError as error:
            response = bytes([request[0] | 0x80, error.args[0]])
        except struct.error:
            response = bytes([request[0] | 0x80, ILLEGAL_VALUE])
        transaction, _, _, device = MBAP_HEADER.unpack(header)
        return MBAP_HEADER.pack(transaction, 0, len(response) + 1, device) + bytes(response)

    def _execute_request(self, function: int, data: bytes) -> bytes:
        if function not in FUNCTIONS:
            raise ModbusError(ILLEGAL_FUNCTION)
        first, operand = struct.unpack_from(">HH", data)
        count = 1 if function in (WRITE_COIL, WRITE_REGISTER) else operand
        memory = self.coils if function in (READ_COILS, WRITE_COIL) else self.registers
        if not all(address in memory for address in range(first, first + count)):
            raise ModbusError(ILLEGAL_ADDRESS)
        values = [memory[address] for address in range(first, first + count)]
        if function < WRITE_COIL:
            if function == READ_COILS:
                bits = sum(bit << index for index, bit in enumerate(values))
                payload = bits.to_bytes((count + 7) // 8, "little")
            else:
                payload = struct.pack(f">{count}H", *values)
            return bytes([len(payload)]) + payload
        if function == WRITE_COIL:
            self.coils[first] = bool(operand)
        elif function == WRITE_REGISTER:
            self.registers[first] = operand
        else:
            self.registers |= dict(enumerate(struct.unpack(f">{count}H", data[5:]), first))
        self._written_at = time.monotonic()
        self._update_state(is_tripped=bool(self.registers[STATUS] & TRIPPED_BIT))
        return data[:4]

    def _update_state(self, *, is_tripped: bool) -> None:
        registers = self.registers
        was_running = registers[STATUS] & RUNNING_BIT
        is_tripped &= not registers[CONTROL] & RESET_BIT
        is_running = registers[CONTROL] == RUN and not is_tripped
        registers[STATUS] = RUNNING_BIT * is_running | TRIPPED_BIT * is_tripped
        registers[SPEED] = registers[REFERENCE] * is_running
        if is_running and not was_running and registers[LOSS_ACTION]:
            threading.Thread(target=self._run_watchdog, daemon=True).start()
        self.on_change()

    def _run_watchdog(self) -> None:
        while self.registers[STATUS] & RUNNING_BIT:
            time.sleep(WATCHDOG_INTERVAL_S)
            with self._lock:
                if time.monotonic() - self._written_at > self.registers[LOSS_TIME] / 10:
                    self.coils = dict.fromkeys(self.coils, False)
                    self._update_state(is_tripped=True)
