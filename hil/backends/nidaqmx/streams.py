"""Analog outputs of an NI device that generate a closed loop's streams on one sample clock."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
lazy import nidaqmx
lazy from nidaqmx import constants, stream_writers

from evrig_core.arrays import Float64Array
from hil.backends.nidaqmx.session import NiConfig, NiSession, NiStreamConfig
from hil.devices import StreamOutput

BUFFER_FACTOR = 4  # the host buffer's capacity over the queued signal
# Generation stopped to prevent regeneration, or the FIFO (two codes) or the converter ran empty.
UNDERFLOW_CODES = frozenset({-200290, -200621, -200016, -200018})


class NiStreams(StreamOutput):
    """Regeneration is disabled, so an underrun stops the task and never repeats old samples."""

    stream_model = NiStreamConfig
    stream_rate_hz: float
    config: NiConfig
    session: NiSession
    settings: dict[str, Any]
    _stream_task: Any = None

    def configure_streams(self, streams: Sequence[NiStreamConfig], queue_s: float) -> None:
        def create_task() -> None:
            self._stream_task = task = self.session.create_task()
            for stream in streams:
                task.ao_channels.add_ao_voltage_chan(
                    stream.output, min_val=-stream.max_v, max_val=stream.max_v
                )
            continuous = constants.AcquisitionType.CONTINUOUS
            task.timing.cfg_samp_clk_timing(self.config.stream_rate_hz, sample_mode=continuous)
            self.stream_rate_hz = self.settings["stream_rate_hz"] = float(task.timing.samp_clk_rate)
            task.out_stream.regen_mode = constants.RegenerationMode.DONT_ALLOW_REGENERATION
            task.out_stream.output_buf_size = round(BUFFER_FACTOR * queue_s * self.stream_rate_hz)
            self._stream_writer = stream_writers.AnalogMultiChannelWriter(task.out_stream, False)
            self._stream_writer.verify_array_shape = False

        self._stream_count = len(streams)
        self.session.run_call("set up the streams", create_task)

    def start_streams(self, queue_s: float) -> None:
        def start_task() -> None:
            with suppress(nidaqmx.DaqError):  # it reports the last underflow again
                self._stream_task.stop()
            self._written_count = 0
            self._queue_samples(
                np.zeros((self._stream_count, round(queue_s * self.stream_rate_hz)))
            )
            self._stream_task.start()

        self.session.run_call("start the streams", start_task)

    def _queue_samples(self, samples: Float64Array) -> None:
        self._stream_writer.write_many_sample(samples, self.config.timeout_s)
        self._written_count += samples.shape[1]

    def write_streams(self, samples: Float64Array) -> float | None:
        def write_samples() -> float | None:
            try:
                self._queue_samples(samples)
                generated_count = self._stream_task.out_stream.total_samp_per_chan_generated
            except nidaqmx.DaqError as error:
                if error.error_code in UNDERFLOW_CODES:
                    return None
                raise
            return float(self._written_count - generated_count) / self.stream_rate_hz

        return self.session.run_call("write the streams", write_samples)

    def _release_streams(self) -> None:
        """Clear the task, whose outputs keep their level until an on-demand task writes 0 V."""

        def stop_task() -> None:
            with suppress(nidaqmx.DaqError):  # if it is still reserved, writing 0 V fails
                self.session.close_task(self._stream_task)
            self._stream_task = None

        if self._stream_task is not None:
            self.session.run_call("stop the streams", stop_task, is_abortable=False)
