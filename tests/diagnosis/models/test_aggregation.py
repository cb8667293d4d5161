import pytest

from diagnosis.models.aggregation import aggregate_predictions

LABELS = {".": "healthy", "i": "inner", "o": "outer", "?": "undecided"}


@pytest.mark.parametrize(
    ("windows", "label"),
    [
        (".", "healthy"),
        ("...i....", "healthy"),
        ("ioiii.", "inner"),
        ("." * 100 + "ooo", "outer"),
        ("...iii...iiii", "inner"),
        ("i.i.i.i.", "undecided"),
        ("iiiooo", "undecided"),
        ("." * 100 + "iiiooo", "undecided"),
        ("." * 100 + "???", "undecided"),
        ("iii??????", "undecided"),
        ("?", "undecided"),
    ],
)
def test_aggregate_predictions_applies_majority_and_run_rules(windows, label):
    assert aggregate_predictions([LABELS[window] for window in windows], "wheel").label == label


@pytest.mark.parametrize(
    ("machine", "options", "label"),
    [
        ("wheel", {"rejected_count": 10}, "healthy"),
        ("wheel", {"rejected_count": 11}, "undecided"),
        ("wheel", {"unusable": ["no tacho pulses"]}, "undecided"),
        ("engine", {}, "undecided"),
    ],
)
def test_aggregate_predictions_clears_only_sufficient_evidence(machine, options, label):
    assert aggregate_predictions(["healthy"] * 9 + ["inner"], machine, **options).label == label
