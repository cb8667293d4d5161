"""Trained bearing models on specimens that they have not seen."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import scenarios
from diagnosis import Model
from diagnosis.models.model_file import _migrate_signature
from recordings import InputError, Nameplate
from scenarios.training import examples, fit
from simulator import Wheel

LABELS = ("healthy", "inner", "outer")


@cache
def simulate_wheel(label, unit):
    wheel = Wheel({"rpm": 600}, seed=1, unit=unit, channels=["vibration", "tacho"])
    if label != "healthy":
        wheel.inject({"kind": label, "width_mm": 0.4})
    return wheel.read(4)


@cache
def train_model(method, names=LABELS):
    pairs = [*zip(LABELS, names, strict=True)] * 4
    units = np.repeat(range(4), 3).tolist()
    training = [
        examples(simulate_wheel(label, unit), method, name)
        for (label, name), unit in zip(pairs, units, strict=True)
    ]
    return fit(training, method, groups=units)


@pytest.mark.parametrize(
    ("method", "min_correct_count"), [("apmdp-svdd", 0), ("order-svdd", 14), ("order-logistic", 14)]
)
def test_model_is_correct_or_undecided_on_unseen_wheels(method, min_correct_count):
    model = train_model(method)
    predictions = [
        (label, model.diagnose(simulate_wheel(label, unit)).label)
        for unit in range(9, 14)
        for label in LABELS
    ]
    outcomes = Counter("correct" if a == b else b for a, b in predictions)
    assert outcomes["correct"] >= min_correct_count
    assert outcomes["correct"] + outcomes["undecided"] >= 14
    assert model.diagnose(simulate_wheel("outer", 0)).label == "outer"


@pytest.mark.parametrize("method", ["order-logistic", "order-svdd"])
def test_order_model_does_not_clear_untrained_defect(method):
    assert train_model(method).diagnose(simulate_wheel("ball", 9)).label != "healthy"


def test_order_model_is_undecided_when_trained_order_is_unknown():
    recording = simulate_wheel("inner", 9)
    nameplate = Nameplate(orders={"bpfo": recording.nameplate.fault_orders.bpfo}, rpm=600)
    verdict = train_model("order-logistic").diagnose(replace(recording, nameplate=nameplate))
    assert (verdict.label, verdict.reason_code) == ("undecided", "model_mismatch")
    assert "unknown inner order" in verdict.reason


def test_order_logistic_accepts_labels_that_name_no_defect():
    model = train_model("order-logistic", ("healthy", "pitted", "cracked"))
    assert model.diagnose(simulate_wheel("outer", 9)).label == "cracked"


@pytest.mark.parametrize("name", ["normal", "Healthy", "OK", "no_fault", "Normal baseline 2"])
def test_examples_treat_synonym_as_healthy(name):
    assert examples(simulate_wheel("healthy", 0), "apmdp-svdd", name).labels[0] == "healthy"


def test_model_clears_recording_when_stored_label_is_normal():
    model = train_model("order-logistic")
    card = model.card.model_copy(update={"labels": ("normal", *LABELS[1:]), "held_out": {}})
    verdict = Model(card, model.arrays).diagnose(simulate_wheel("healthy", 9))
    assert verdict.verdict == "no-fault-found"


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        ("6 cylinders", {"cylinders": 6}),
        ("4 cylinders firing 1-3-4-2", {"cylinders": 4, "firing order": "1-3-4-2"}),
        ("a bearing of 19 elements a row", {"elements": 19}),
        ("a bearing with known orders for inner", {"inner order": "known"}),
    ],
)
def test_migrate_signature_parses_version_1_phrases(text, signature):
    assert _migrate_signature(text, "model") == signature
    with pytest.raises(InputError, match="version 1"):
        _migrate_signature(f"not {text}", "model")


def test_order_logistic_raises_no_false_alarm_on_unseen_real_bearings(real_data):
    result = scenarios.evaluate(real_data / "bearings" / "manifest.csv", "order-logistic", jobs=1)
    assert result.shares["false_alarms"] == (0, 24)
    assert result.shares["wrong_fault"].hits + result.shares["missed"].hits <= 3
    assert result.shares["right"].hits >= 35
