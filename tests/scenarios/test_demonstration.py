import pytest

import scenarios
from recordings import InputError


def test_demo_shows_each_feature_and_keeps_earlier_results(tmp_path):
    lines = []
    directory = scenarios.demo(tmp_path / "demo", say=lines.append)
    text = "\n".join(lines)
    for expected in (
        "Fault: misfire in cylinder 2.",
        "Fault: an outer-race defect.",
        "good unit. Passed",
        "spalled unit. FAILED",
        "Remaining life: ",
        "alarm: an outer-race defect",
        "Fault: an inter-turn short circuit in phase b.",
    ):
        assert expected in text
    page = (directory / "report.html").read_text()
    sections = page.split("<section")[1:]
    assert len(sections) == 7
    assert all("Simulated data" in section for section in sections)
    assert {path.stem for path in directory.glob("*.png")} == {"engine", "wheel", "motor"}
    with pytest.raises(InputError):
        scenarios.demo(directory)
    assert (directory / "report.html").read_text() == page
