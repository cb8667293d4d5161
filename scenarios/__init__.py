"""What to run: datasets, evaluations, sessions and studies, with their plots and reports."""

lazy from importlib import import_module

from evrig_core.packages import warn_if_shadowed
lazy from scenarios.condition.prognostics import evaluate_life
lazy from scenarios.condition.series import Trend, compute_trends
lazy from scenarios.condition.tables import compute_indicators, learn_baseline, rank_indicators
lazy from scenarios.datasets.generation import simulate
lazy from scenarios.datasets.windows import load
lazy from scenarios.definition.scenario import Scenario
lazy from scenarios.definition.steps import Timeline
lazy from scenarios.demonstration import copy_examples, demo
lazy from scenarios.evaluation.events import evaluate_events
lazy from scenarios.evaluation.runner import evaluate
lazy from scenarios.evaluation.scores import Evaluation
lazy from scenarios.monitoring.results import MonitorResult
lazy from scenarios.monitoring.runner import run_monitor
lazy from scenarios.sessions.rig import Rig
lazy from scenarios.sessions.serving import serve
lazy from scenarios.sessions.session import Session, run
lazy from scenarios.station import summarise_station
lazy from scenarios.studies import reproduce
lazy from scenarios.studies.transfer import train_from_nameplate
lazy from scenarios.training import train
lazy from scenarios.updating import update_model

__all__ = [
    "Evaluation",
    "MonitorResult",
    "Rig",
    "Scenario",
    "Session",
    "Timeline",
    "Trend",
    "compute_indicators",
    "compute_trends",
    "copy_examples",
    "demo",
    "evaluate",
    "evaluate_events",
    "evaluate_life",
    "learn_baseline",
    "load",
    "rank_indicators",
    "reproduce",
    "run",
    "run_monitor",
    "serve",
    "simulate",
    "summarise_station",
    "train",
    "train_from_nameplate",
    "update_model",
]

warn_if_shadowed("simulator", "hil", "diagnosis", "recordings")


def __getattr__(name: str) -> object:
    if name in ("plots", "reports", "training"):  # public modules, imported on first use
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
