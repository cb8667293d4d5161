import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, confusion_matrix

from scenarios.evaluation.scores import Evaluation, Prediction, Proportion

LABELS = ["healthy", "inner", "outer"]


def create_evaluation(pairs, values=None):
    columns = [{"x": str(value)} for value in values or [0] * len(pairs)]
    return Evaluation(
        "m", "", [Prediction("f", *p, "", c) for p, c in zip(pairs, columns, strict=True)]
    )


@given(st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_proportion_interval_matches_scipy_wilson(counts):
    expected = binomtest(*counts).proportion_ci(method="wilson")
    assert Proportion(*counts).interval == pytest.approx((expected.low, expected.high), abs=1e-12)


@pytest.mark.filterwarnings("ignore:A single label")
@given(
    st.lists(
        st.tuples(st.sampled_from(LABELS), st.sampled_from([*LABELS, "undecided", "error"])),
        min_size=1,
    )
)
def test_evaluation_scores_match_scikit_learn(pairs):
    result, (labels, answers) = create_evaluation(pairs), zip(*pairs, strict=True)
    assert result.accuracy == pytest.approx(accuracy_score(labels, answers))
    assert result.confusion == confusion_matrix(labels, answers, labels=result.labels).tolist()
    alarms = sum(pair in [("healthy", "inner"), ("healthy", "outer")] for pair in pairs)
    assert result.shares["false_alarms"] == (alarms, labels.count("healthy"))


@pytest.mark.parametrize(
    ("hit_counts", "expected"),
    [([0, 9, 8, 9, 10], 4), ([10, 10, 9, 3, 0], 3), ([0, 5, 10, 10, 8], None), ([10] * 5, 1)],
)
def test_detection_at_90_holds_for_all_further_levels(hit_counts, expected):
    pairs = [
        ("inner", "inner" if n < hits else "undecided") for hits in hit_counts for n in range(10)
    ]
    curve = create_evaluation(pairs, [1 + n // 10 for n in range(50)]).detection("x")
    assert [proportion.hits for proportion in curve.levels.values()] == hit_counts
    assert curve.at_90 == expected


def test_detection_bins_continuous_values():
    curve = create_evaluation(
        [("inner", "inner" if n >= 40 else "healthy") for n in range(100)], range(100)
    )
    assert curve.detection("x").at_90 == 44.5


def test_false_alarm_gate_fails_when_no_file_is_healthy():
    assert not create_evaluation([("inner", "inner")]).gates(None, 0.5)[0].passed


def test_false_alarm_gate_fails_when_method_raises_on_healthy_file():
    assert not create_evaluation([("healthy", "error")]).gates(None, 0)[0].passed


@pytest.mark.parametrize(("healthy_answer", "expected"), [("healthy", 0.1), ("outer", None)])
def test_detection_gives_no_limit_when_healthy_files_alarm_too(healthy_answer, expected):
    predictions = [Prediction("a.nc", "outer", "outer", "", {"width_mm": "0.1"})]
    predictions.append(Prediction("b.nc", "healthy", healthy_answer, ""))
    detection = Evaluation("mine", "none", predictions).detection("width_mm")
    assert detection.at_90 == expected
    assert ("false alarms are 1/1" in detection.summary) == (expected is None)
