"""Misfire diagnosis from a crank signal, without training."""

lazy from diagnosis.engine.angle import CrankAngle, crank_angle
lazy from diagnosis.engine.evidence import EngineEvidence
lazy from diagnosis.engine.firings import Misfire
lazy from diagnosis.engine.monitor import EngineMonitor
lazy from diagnosis.engine.thresholds import MisfireThresholds

__all__ = [
    "CrankAngle",
    "EngineEvidence",
    "EngineMonitor",
    "Misfire",
    "MisfireThresholds",
    "crank_angle",
]
