import pytest

import hil


@pytest.mark.parametrize(
    "setting",
    [
        ":OUTP:TRAC CH2,ON",
        ":OUTP:TRAC CH1,ON;:SYST:ONOFFS ON",
        ":INST:NSEL 1;:TIME ON",
        ":INST:NSEL 3;:DELAY ON",
    ],
)
def test_supply_ignores_inherited_state(serve, visa, setting):
    virtual = serve("bench")
    supply = virtual.instruments["supply"]
    assert visa(virtual.resources["supply"]).query(f"{setting};:SYST:ERR?").startswith("0")
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=1000)
        assert virtual.outputs_on() == [("supply", 1)]
        bench.inject({"kind": "misfire", "cylinder": 1})
        assert [supply.get_output_v(output) for output in (1, 2, 3)] == [2, 5, 0]
    assert virtual.outputs_on() == []


def test_virtual_supply_couples_outputs_when_tracking(serve, visa):
    client = visa(serve("dp832", None).resource)
    client.write(":OUTP:TRAC CH2,ON;:SYST:ONOFFS ON;:APPL CH2,12;:OUTP CH2,ON")
    assert client.query(":MEAS? CH1") == "12.0000"
