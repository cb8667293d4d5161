"""Warnings and remaining life on run-to-failure series. The real ones need EVRIG_DATA."""

import os
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import scenarios
from benchmarks.harness import register_study
from diagnosis import HealthTracker, TrendThresholds
from scenarios.condition.predictors import REFERENCES
from scenarios.condition.prognostics import score_predictor
from scenarios.condition.series import estimate_lives
from tests.support.condition import write_real_series

# No rule or constant was chosen on these seeds.
FLEETS = {
    "simulated, 450 rpm": {"units": 30, "rpm": 450, "seconds": 1, "seed": 6},
    "simulated, 900 rpm": {"units": 30, "rpm": 900, "seconds": 0.5, "seed": 7},
}


@cache
def compute_real_trends():
    with tempfile.TemporaryDirectory() as directory:
        manifest = write_real_series(Path(os.environ["EVRIG_DATA"]), Path(directory))
        return scenarios.compute_trends(manifest, jobs=1)


@cache
def compute_simulated_trends(name):
    with tempfile.TemporaryDirectory() as directory:
        scenario = {"machine": "wheel", "life": {}} | FLEETS[name]
        return scenarios.compute_trends(scenarios.simulate(scenario, directory, jobs=1), jobs=1)


def recompute_health(trend, stride=1, **settings):
    """Return `trend` with other thresholds, from every `stride`-th record up to the last one."""
    tracker = HealthTracker(thresholds=TrendThresholds(**settings))
    pairs = [*zip(trend.health, trend.observations, strict=True)][::-stride][::-1]
    return replace(trend, health=[tracker.add_record(h.elapsed_s, each) for h, each in pairs])


def score_states(name, trends):
    def find_first_fraction(trend, states):
        times_s = [health.elapsed_s for health in trend.health if health.state in states]
        return times_s[0] / trend.health[-1].elapsed_s if times_s else float("inf")

    def count_series(is_censored, states, low, high):
        fractions = [find_first_fraction(t, states) for t in trends if t.is_censored == is_censored]
        return f"{sum(low < fraction < high for fraction in fractions)} of {len(fractions)}"

    return {
        "series": name,
        "failures warned in time": count_series(False, ("warning", "alarm"), 0.1, 1),
        "failures with an alarm before the last record": count_series(False, ("alarm",), 0, 1),
        "survivors with an early warning": count_series(True, ("warning", "alarm"), 0, 0.85),
        "survivors with an early alarm": count_series(True, ("alarm",), 0, 0.85),
    }


def score_lives(name, trends):
    with_history = estimate_lives(trends, trends)
    results = {"default": score_predictor(with_history, "default")}
    results["default, no history"] = score_predictor(trends, "default")
    results |= {method: score_predictor(with_history, method) for method in REFERENCES}
    for method, result in results.items():
        metrics = result.metrics
        yield {
            "series": name,
            "predictor": method,
            "given": f"{metrics['predicted_record_count']} of {metrics['record_count']}",
            "coverage": f"{100 * metrics['coverage']:.0f} %",
            "median width": f"{metrics['median_width']:.2f}",
            "median error": f"{metrics['median_error']:.3f}",
            "interval score": f"{metrics['interval_score']:.2f}",
        }


@register_study
def measure_real_states():
    trends = compute_real_trends()
    yield score_states("real", trends)
    for name, settings in {
        "warning at 5 dB": {"warning_db": 5},
        "warning at 8 dB": {"warning_db": 8},
        "alarm at 9 dB": {"alarm_db": 9},
        "persistence 2": {"persistence": 2},
        "persistence 4": {"persistence": 4},
        "every second record": {"stride": 2},
    }.items():
        yield score_states(f"real, {name}", [recompute_health(each, **settings) for each in trends])


@register_study
def measure_real_lives():
    yield from score_lives("real", compute_real_trends())


@register_study
def measure_simulated_states():
    for name in FLEETS:
        yield score_states(name, compute_simulated_trends(name))


@register_study
def measure_simulated_lives():
    for name in FLEETS:
        yield from score_lives(name, compute_simulated_trends(name))
