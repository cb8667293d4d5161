"""The fault-injection sessions, with the speed commanded through each output back end.

The back end's virtual device drives the virtual supply, which thus remains the oracle.
"""

import struct
from pathlib import Path

import tomlkit

from hil.virtual.drive import VirtualDrive
from hil.virtual.ni_server import GrpcServer, NiService
from hil.virtual.server import Server
from hil.virtual.syntax import Command
from tests.support.fault_injection import TrialRunner

BACKENDS = ("scpi", "modbus", "can", "nidaqmx")
DBC = """
BO_ 256 Command: 2 RIG
 SG_ Speed : 0|16@1+ (1,0) [0|30000] "rpm" DRIVE
BO_ 257 Status: 2 DRIVE
 SG_ Echo : 0|16@1+ (1,0) [0|30000] "rpm" RIG
"""
TABLE = {
    "identity": "DP832",
    "set": ":APPL CH{output},{value}",
    "read_back": ":APPL? CH{output},VOLT",
    "on": ":OUTP CH{output},ON",
    "off": ":OUTP CH{output},OFF",
    "state": ":OUTP? CH{output}",
    "outputs": [{"max": 30}],
}


class SlcanDrive:
    """A CAN node behind a serial-line adapter on loopback, which echoes its speed command."""

    RESOURCE = "socket://{host}:{port}"
    busy_until = 0.0

    def __init__(self, set_rpm):
        self.set_rpm = set_rpm

    @staticmethod
    def read_message(stream):
        line = b""
        while (byte := stream.read(1)) not in (b"\r", b""):
            line += byte
        return [Command("FRAME", [line.decode()])] if byte else None

    def execute_message(self, commands):
        if not (line := commands[0].arguments[0]).startswith("t1002"):
            return b""
        self.set_rpm(*struct.unpack("<H", bytes.fromhex(line[5:])))
        return f"t1012{line[5:]}\r".encode()


def attach_backend(virtual, backend):
    """Put `backend` between the bench and the speed, and return the new bench file's text."""
    tables, supply = tomlkit.parse(virtual.bench_toml()).unwrap(), virtual.instruments["supply"]
    setpoint, lock = tables["setpoints"]["rpm"], virtual._lock
    volts_per_rpm = setpoint["volts_per_unit"]

    def set_rpm(rpm):
        supply._store_settings({("volts", 1): rpm * volts_per_rpm, ("on", 1): rpm > 0})

    if backend == "scpi":
        Path("table.toml").write_text(tomlkit.dumps(TABLE))
        table = tables["instruments"]["supply"] | {"driver": "scpi", "table": "table.toml"}
    elif backend == "nidaqmx":
        device = NiService(None, fast=False)
        device.on_change = lambda: set_rpm(device.outputs["cDAQ1Mod6/ao0"] / volts_per_rpm)
        server = GrpcServer(device, "127.0.0.1", 0, lock)
        table, setpoint["output"] = {"driver": backend, "server": server.resource}, "cDAQ1Mod6/ao0"
    elif backend == "modbus":
        device = VirtualDrive(lock)
        device.on_change = lambda: set_rpm(device.rpm)
        server = Server(device, "127.0.0.1", 0, lock)
        table = device.describe_instrument(server.host, server.port)
    else:
        Path("drive.dbc").write_text(DBC)
        server = Server(SlcanDrive(set_rpm), "127.0.0.1", 0, lock)
        table = {"driver": "can", "interface": "slcan", "channel": server.resource}
        table |= {"dbc": "drive.dbc", "options": {"sleep_after_open": 0}}
        setpoint |= {"output": "Speed", "feedback": "Echo"}
    if backend != "scpi":  # link faults for "supply" now reach the back end
        virtual._servers |= {"unused supply": virtual._servers["supply"], "supply": server}
    if backend in ("modbus", "can"):
        del setpoint["volts_per_unit"]
    tables["instruments"] = {"daq": tables["instruments"]["daq"], "supply": table}
    tables.pop("relays", None)
    return tomlkit.dumps(tables)


class BackendTrialRunner(TrialRunner):
    def __init__(self, backend, fault, rng):
        self.backend = backend
        super().__init__(fault, rng)

    def write_session(self, bench_text):
        return super().write_session(attach_backend(self.virtual, self.backend))
