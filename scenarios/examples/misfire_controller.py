"""An engine controller that sees only CAN frames. `loop_bench.toml` connects it to the plant.

It cuts the fuel of a cylinder that misfires, to protect the catalyst, and retries after a pause.
"""

import time
from typing import Any

lazy import can

COMBUSTION_ID, FUEL_COMMAND_ID = 0x110, 0x120  # see loop_bus.dbc
CYLINDER_COUNT = 4
CYCLE_S, RETRY_S = 0.02, 0.5


def run_controller(bus: Any) -> None:
    """Serve `bus`, a `can.BusABC`, until it is shut down."""
    retry_at = [0.0] * CYLINDER_COUNT
    sent_payload, due_at = b"", 0.0
    while True:
        frame = bus.recv(max(due_at - time.monotonic(), 0))
        now = time.monotonic()
        if frame and frame.arbitration_id == COMBUSTION_ID:
            for index in range(CYLINDER_COUNT):
                if frame.data[0] >> index & 1 and now >= retry_at[index]:
                    retry_at[index] = now + RETRY_S
        payload = bytes(100 if now >= time_s else 0 for time_s in retry_at)  # fuel in percent
        if payload != sent_payload or now >= due_at:
            bus.send(
                can.Message(arbitration_id=FUEL_COMMAND_ID, is_extended_id=False, data=payload)
            )
            sent_payload, due_at = payload, now + CYCLE_S
