"""Sessions as pytest tests. They run on the simulator, or with BENCH=bench.toml on that bench."""

import os
from pathlib import Path

import scenarios


def test_session_detects_cut_injector_within_1_s(tmp_path: Path) -> None:
    session = Path(__file__).with_name("engine_session.toml")
    result = scenarios.run(session, bench=os.environ.get("BENCH"), out=tmp_path)
    assert [check for check in result.checks if not check.passed] == []
    assert (result.checks[1].latency_s or float("inf")) < 1
