"""The part of NI's gRPC Device Server that the `nidaqmx` driver uses, on a virtual chassis."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from nidaqmx._stubs import nidaqmx_pb2
from nidaqmx.constants import DigitalWidthUnits, TaskMode

from evrig_core.errors import InputError
from hil.virtual import ni_chassis
from hil.virtual.ni_chassis import DaqmxError, VirtualChassis, VirtualTask
from hil.virtual.server import Endpoint
from hil.virtual.syntax import Command

SERVICE = nidaqmx_pb2.DESCRIPTOR.services_by_name["NiDAQmx"]
MAX_CONCURRENT_CALLS = 32
# NI-DAQmx attribute numbers.
BUFFER_SIZE, AVAILABLE, OVERLOAD_EXISTS, OVERLOADED = 0x186C, 0x1223, 0x2174, 0x2175
EXCITATION, FILTER_DELAY, FILTER_DELAY_UNITS = 0x17F5, 0x2FED, 0x3071
COUNTED_TERMINAL, ARM_TERMINAL = 0x18C7, 0x1417
EXCITATION_SOURCE, COUPLING, ARM_TYPE = 0x17F4, 0x0064, 0x1414  # stored, but without effect
SETTABLE = frozenset(
    {BUFFER_SIZE, EXCITATION, FILTER_DELAY_UNITS, COUNTED_TERMINAL, ARM_TERMINAL}
    | {EXCITATION_SOURCE, COUPLING, ARM_TYPE}
)


class NiService(VirtualChassis):
    """Executes NI-DAQmx calls. An attribute that an NI-9234 lacks is rejected."""

    RESOURCE = "{host}:{port}"
    busy_until = 0.0
    _task_numbers = itertools.count()

    def execute_message(self, commands: list[Any]) -> bytes:
        method, request = commands[0].arguments
        task = self.tasks.get(request.task.name) if hasattr(request, "task") else VirtualTask()
        if task is None:
            raise DaqmxError(ni_chassis.INVALID_TASK, "The task does not exist.")
        fields = self._execute_call(method, task, request) or {}
        return bytes(getattr(nidaqmx_pb2, f"{method}Response")(**fields).SerializeToString())

    def _execute_call(self, method: str, task: VirtualTask, request: Any) -> dict[str, Any] | None:
        match method:
            case "GetSystemInfoAttributeUInt32":
                return {"value": 26}
            case "CreateTask":
                self.tasks[name := f"task{next(self._task_numbers)}"] = task
                return {"task": {"name": name}, "new_session_initialized": True}
            case "CreateAIVoltageChan" | "CreateAOVoltageChan":
                max_v = max(-request.min_val, request.max_val)
                self.add_channel(task, method[6:8].lower(), request.physical_channel, max_v)
            case "CreateCICountEdgesChan":
                self.add_channel(task, "ci", request.counter)
            case "CreateDOChan":
                self.add_channel(task, "do", request.lines)
            case "CfgSampClkTiming":
                self._configure_clock(task, request.rate, request.source)
            case "TaskControl":
                if request.action_raw == TaskMode.TASK_COMMIT.value:
                    self.enable_excitation(
                        [name for name, key in task.attributes if key == EXCITATION]
                    )
            case "StartTask":
                task.is_started = True
                if not task.clock_terminal:
                    self.start_acquisition(task)
            case "StopTask" | "ClearTask":
                self.stop_task(task)
                if method == "ClearTask":
                    del self.tasks[request.task.name]
            case "ReadAnalogF64":
                volts = self.read_samples(task, request.num_samps_per_chan, self._list_counters())
                return {"read_array": volts.ravel().tolist(), "samps_per_chan_read": volts.shape[1]}
            case "ReadCounterU32Ex":
                count = request.num_samps_per_chan
                ticks, task.ticks = task.ticks[:count], task.ticks[count:]
                return {"read_array": ticks, "samps_per_chan_read": len(ticks)}
            case "WriteAnalogScalarF64":
                self.write_output(task, request.value)
            case "WriteDigitalLines":
                self.write_output(task, request.write_array[0])
            case "ReadDigitalLines":
                state = bytes([bool(self.outputs.get(task.channels[0]))])
                return {"read_array": state, "samps_per_chan_read": 1, "num_bytes_per_samp": 1}
            case _ if re.match(r"Get\w+Attribute", method):
                return {"value": self._get_attribute(task, request)}
            case _ if re.match(r"Set\w+Attribute", method):
                self._set_attribute(task, request)
            case _:
                raise NotImplementedError(method)
        return None

    def _configure_clock(self, task: VirtualTask, rate_hz: float, terminal: str) -> None:
        if terminal and not re.fullmatch(ni_chassis.EDGE_TERMINAL, terminal):
            raise DaqmxError(ni_chassis.NO_ROUTE, f"No route from {terminal} exists.")
        if not terminal and rate_hz > ni_chassis.MAX_RATE_HZ:
            raise DaqmxError(ni_chassis.INVALID_VALUE, "The maximum rate is 51.2 kS/s.")
        task.rate_hz, task.clock_terminal = self.coerce_rate(rate_hz), terminal

    def _list_counters(self) -> list[VirtualTask]:
        """Return the counters that count the analog timebase, armed by the analog start trigger."""
        terminals = {ni_chassis.TIMEBASE_TERMINAL, ni_chassis.TRIGGER_TERMINAL}
        return [
            t for t in self.tasks.values() if t.is_started and terminals <= {*t.attributes.values()}
        ]

    def _set_attribute(self, task: VirtualTask, request: Any) -> None:
        value = getattr(request, "value_raw" if hasattr(request, "value_raw") else "value")
        if (attribute := request.attribute_raw) not in SETTABLE:
            raise DaqmxError(ni_chassis.UNSUPPORTED, "The device does not support this property.")
        if attribute == EXCITATION and value != ni_chassis.EXCITATION_A:
            raise DaqmxError(ni_chassis.INVALID_VALUE, "The excitation current must be 0.002 A.")
        task.attributes[getattr(request, "channel", ""), attribute] = value

    def _get_attribute(self, task: VirtualTask, request: Any) -> Any:
        attribute, channel = request.attribute_raw, getattr(request, "channel", "")
        if attribute == AVAILABLE:
            return self.count_buffered(task, task.attributes.get(("", BUFFER_SIZE), 10_000))
        if attribute == OVERLOADED:
            names, self.overloaded = self.overloaded, set()
            return ", ".join(names)
        is_in_seconds = (
            task.attributes.get((channel, FILTER_DELAY_UNITS)) == DigitalWidthUnits.SECONDS.value
        )
        devices = sorted({name.partition("/")[0] for name in task.channels})
        values = {
            OVERLOAD_EXISTS: bool(self.overloaded),
            FILTER_DELAY: ni_chassis.FILTER_DELAY_SAMPLES / (task.rate_hz if is_in_seconds else 1),
            0x1276: request.task.name if hasattr(request, "task") else "",  # task name
            0x1273: ", ".join(task.channels),  # channel names
            0x217B: len(task.channels),  # channels to read
            0x230E: ", ".join(devices),
            0x0631: self.product_type,
            0x1344: task.rate_hz,  # sample clock rate
            0x1303: ni_chassis.TIMEBASE_HZ,
            0x2F1C: ni_chassis.TIMEBASE_TERMINAL,
            0x2F1E: ni_chassis.TRIGGER_TERMINAL,
            0x1815: ni_chassis.RANGE_V,  # range, high and low
            0x1816: -ni_chassis.RANGE_V,
        }
        if attribute not in values:
            raise DaqmxError(ni_chassis.UNSUPPORTED, f"Property {attribute:#x} is not supported.")
        return values[attribute]


class GrpcServer(Endpoint):
    """Serves a NiService. To a link fault, each call is a query with the method's name."""

    def __init__(self, instrument: NiService, host: str, port: int, lock: threading.RLock) -> None:
        super().__init__(instrument, lock)
        handlers = {
            method.name: grpc.unary_unary_rpc_method_handler(
                partial(self._handle_call, method.name),
                getattr(nidaqmx_pb2, method.input_type.name).FromString,
            )
            for method in SERVICE.methods
        }
        self._server = grpc.server(
            ThreadPoolExecutor(MAX_CONCURRENT_CALLS),
            [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)],
            options=[("grpc.so_reuseport", 0)],
        )
        try:
            self.set_address(host, self._server.add_insecure_port(f"{host or '0.0.0.0'}:{port}"))
        except RuntimeError:
            raise InputError(f"cannot listen on {host}, port {port}") from None
        self._server.start()

    def _handle_call(self, method: str, request: Any, context: Any) -> bytes:
        response, is_up = b"", self.is_up
        try:
            if is_up:
                command = Command(f"{method.upper()}?", [method, request])
                response, is_up = self.process_message([command])
        except DaqmxError as error:
            context.set_trailing_metadata([("ni-error", str(error.args[0]))])
            context.abort(grpc.StatusCode.UNKNOWN, error.args[1])
        except NotImplementedError:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, method)
        if not is_up:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the link is down")
        return response

    def close(self) -> None:
        super().close()
        self._server.stop(0).wait()
