"""CAN logs that python-can writes, against the decoders of cantools and asammdf."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from recordings import (
    FormatWarning,
    InputError,
    Nameplate,
    read,
)
from recordings.formats.builder import RecordingBuilder
from recordings.formats.dbc import FrameDecoder
from tests.support.files import get_left_out, get_rates

can = pytest.importorskip("can")
cantools = pytest.importorskip("cantools")

DBC = """VERSION ""
NS_ :
BS_:
BU_: ECU
BO_ 256 Motor: 8 ECU
 SG_ Speed : 0|16@1+ (0.5,0) [0|32000] "rpm" ECU
 SG_ Torque : 23|12@0- (0.25,-10) [0|0] "Nm" ECU
 SG_ State : 56|2@1+ (1,0) [0|3] "" ECU
BO_ 257 Cells: 3 ECU
 SG_ Index M : 0|8@1+ (1,0) [0|0] "" ECU
 SG_ First m0 : 8|16@1+ (0.001,0) [0|0] "V" ECU
 SG_ Second m1 : 8|16@1+ (0.001,0) [0|0] "V" ECU
BO_ 2364540158 EEC1: 8 ECU
 SG_ EngineSpeed : 24|16@1+ (0.125,0) [0|8031.875] "rpm" ECU
VAL_ 256 State 0 "off" 1 "on" 3 "error" ;
"""
WRITERS = {
    "blf": can.BLFWriter,
    "asc": can.ASCWriter,
    "log": can.CanutilsLogWriter,
    "trc": can.TRCWriter,
}


@pytest.fixture
def nameplate(tmp_path):
    (tmp_path / "bus.dbc").write_text(DBC)
    return Nameplate(dbc=tmp_path / "bus.dbc")


def write_log(writer, frames):
    with writer:
        for time_s, identifier, data in frames:
            options = {"is_extended_id": identifier > 0x7FF, "channel": 0}
            writer(can.Message(1.7e9 + time_s, identifier, data=data, **options))


def generate_frames():
    database = cantools.database.load_string(DBC)
    for n in range(50):
        signals = {"Speed": 1000 + n, "Torque": n / 4 - 20, "State": n % 4}
        yield n / 100, 256, database.encode_message("Motor", signals)
        yield n / 100 + 0.002, 257, bytes([n % 2, n, 0])
        yield n / 100 + 0.004, 0x300, bytes(2)


@pytest.mark.parametrize("suffix", [*WRITERS, "mf4"])
def test_can_log_is_decoded_with_dbc_file(tmp_path, nameplate, suffix):
    if suffix == "mf4":
        pytest.importorskip("asammdf")
    writer_class = WRITERS.get(suffix) or can.MF4Writer
    write_log(writer_class(path := tmp_path / f"a.{suffix}"), generate_frames())
    recording = read(path := path.rename(tmp_path / "no suffix"), nameplate=nameplate)
    rates = dict.fromkeys(["Speed", "Torque", "State", "Index"], 100) | {"First": 50, "Second": 50}
    assert get_rates(recording) == pytest.approx(rates, rel=1e-6)
    assert_array_equal(recording["Speed"].values, 1000 + np.arange(50))
    assert_array_equal(recording["Torque"].values, np.arange(50) / 4 - 20)
    assert_array_equal(recording["State"].values, np.arange(50) % 4)
    assert_allclose(recording["Second"].values, np.arange(1, 50, 2) / 1000)
    assert recording["Second"].start_s - recording["Speed"].start_s == pytest.approx(
        0.012, abs=1e-5
    )
    assert get_left_out(recording) == {"CAN identifiers 0x300": "not defined in bus.dbc"}
    with pytest.raises(InputError, match="DBC file") as error:
        read(path)
    assert error.value.parameters == ("dbc",)


def test_mdf_reads_signals_that_asammdf_decoded(tmp_path, nameplate):
    asammdf = pytest.importorskip("asammdf")
    write_log(can.MF4Writer(tmp_path / "raw.mf4"), generate_frames())
    with (
        asammdf.MDF(tmp_path / "raw.mf4") as raw,
        raw.extract_bus_logging({"CAN": [(nameplate.dbc, 0)]}) as file,
    ):
        decoded = read(file.save(tmp_path / "decoded.mf4"))
    expected = read(tmp_path / "raw.mf4", nameplate=nameplate)
    for name in ("Speed", "Torque", "State", "Second"):
        assert_allclose(decoded[name].values, expected[name].values)


@settings(max_examples=100)
@given(data=st.data(), byte_order=st.sampled_from("01"), sign=st.sampled_from("+-"))
def test_decoder_matches_cantools_for_any_bit_layout(tmp_path_factory, data, byte_order, sign):
    length = data.draw(st.integers(1, 64) | st.sampled_from([32, 64]))
    start = data.draw(st.integers(0, 96 - length)) ^ (7 if byte_order == "0" else 0)
    text = 'VERSION ""\nBO_ 1 M: 12 E\n'
    text += f' SG_ S : {start}|{length}@{byte_order}{sign} (0.5,3) [0|0] "" E\n'
    if length in (32, 64) and data.draw(st.booleans()):
        text += f"SIG_VALTYPE_ 1 S : {length // 32};\n"
    (path := tmp_path_factory.getbasetemp() / "layout.dbc").write_text(text)
    payload = data.draw(st.binary(min_size=12, max_size=12))
    decoder, builder = FrameDecoder(str(path)), RecordingBuilder()
    decoder.add_frame(0.0, (0, 1, False), payload)
    decoder.add_channels(builder)
    expected = cantools.database.load_string(text).decode_message(1, payload)["S"]
    assert_allclose(
        builder.channels["S"].values[0], np.nan if np.isinf(expected) else expected, rtol=1e-15
    )


def test_j1939_sources_are_separate_and_unavailable_values_are_gaps(tmp_path, nameplate):
    (path := tmp_path / "a.log").write_text(
        "(5.00) can0 0CF00400#FF7D7DE015FFF0FF\n"  # 700 rpm, from a generator controller's manual
        "(5.01)  can0  0CF00401   [8]  FF 7D 7D 00 20 FF F0 FF\n"
        "(5.02) can0 18F00400#FFFFFFFFFFFFFFFF\n"
        "(5.03) can0 0CF00400#FF7D7DE0\n"
        "(5.04) can0 0CF00400#FF7D7DE015FFF0FF\n"
    )
    recording = read(path, nameplate=nameplate)
    assert_array_equal(recording["EngineSpeed from 0x00"].values, [700, np.nan, 700])
    assert recording["EngineSpeed from 0x01"].values.tolist() == [1024]
    assert [mark.kind for mark in recording.marks] == ["gap"]


def test_asc_accumulates_relative_timestamps_of_all_events(tmp_path, nameplate):
    frame = "0.010000 1 100 Rx d 8 D0 07 00 00 00 00 00 00\n"
    header = "date Mi Mär 6 10:00:00 2024\nbase hex  timestamps relative\n"
    text = header + 2 * frame + "0.500000 1 Statistic: D 0 R 0\n" + frame
    (tmp_path / "a.asc").write_text(text, "cp1252", newline="\r\n")
    assert_allclose(read(tmp_path / "a.asc", nameplate=nameplate)["Speed"].times_s, [0, 0.01, 0.52])


@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_log_is_never_silently_shorter(tmp_path, nameplate, suffix):
    write_log(WRITERS[suffix](path := tmp_path / f"a.{suffix}"), generate_frames())
    data = path.read_bytes()
    path.write_bytes(data[: 2 * len(data) // 3].rstrip()[:-1])
    is_binary = suffix == "blf"
    with (
        pytest.raises(InputError, match="truncated")
        if is_binary
        else pytest.warns(FormatWarning, match="incomplete")
    ):
        read(path, nameplate=nameplate)


def test_dbc_errors_name_the_file_and_the_cause(tmp_path, nameplate):
    write_log(can.BLFWriter(path := tmp_path / "a.blf"), [(0, 0x300, bytes(2))])
    (tmp_path / "rig.toml").write_text('dbc = "bus.dbc"')
    with pytest.raises(InputError, match=r"no signal.*0x300.*not defined in bus\.dbc"):
        read(path, nameplate=Nameplate.load(tmp_path / "rig.toml"))
    with pytest.raises(InputError, match=r"rig\.toml: not a valid DBC file"):
        read(path, nameplate=Nameplate(dbc=tmp_path / "rig.toml"))
