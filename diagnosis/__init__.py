"""Verdicts on recordings: without training, or by the learned methods of two papers."""

lazy from diagnosis.bearing.classification import classify_window
lazy from diagnosis.bearing.faults import FaultLine, fault_lines
lazy from diagnosis.bearing.measurement import BearingMeasurement
lazy from diagnosis.bearing.monitor import BearingMonitor
lazy from diagnosis.bearing.summary import BearingEvidence
lazy from diagnosis.bearing.thresholds import BearingThresholds
lazy from diagnosis.bearing.windows import measure_bearing
lazy from diagnosis.condition.baseline import Baseline
lazy from diagnosis.condition.indicators import measure_indicators
lazy from diagnosis.condition.remaining_life import HistorySeries, LifeModel
lazy from diagnosis.condition.trend import HealthTracker, TrendThresholds
lazy from diagnosis.dsp.envelope import Kurtogram, envelope_spectrum, kurtogram
lazy from diagnosis.dsp.orders import (
    OrderMap,
    order_map,
    order_spectrum,
    resample_by_angle,
    synchronous_average,
)
lazy from diagnosis.dsp.speed import ShaftAngle, tacho_speed
lazy from diagnosis.engine import (
    CrankAngle,
    EngineEvidence,
    EngineMonitor,
    Misfire,
    MisfireThresholds,
    crank_angle,
)
lazy from diagnosis.estimators.cp import cp_decompose, cp_kernel
lazy from diagnosis.estimators.online_svm import SIOSTM, SIOSVM
lazy from diagnosis.estimators.projections import APMDP, LDA, LPP, MDP, divisibility
lazy from diagnosis.estimators.svdd import SVDD
lazy from diagnosis.estimators.svdd_search import SVDDSearch
lazy from diagnosis.estimators.svm import SHTM, SVM
lazy from diagnosis.features.orders import ORDER_FEATURES, order_features
lazy from diagnosis.features.symptoms import band_pass, symptom_parameters
lazy from diagnosis.features.tensors import engine_cycles, engine_tensors, normalise_tensors
lazy from diagnosis.features.windows import UnusableRecordingError, WindowFeatures
lazy from diagnosis.indicator_set import IndicatorSet, MachineIndicators
lazy from diagnosis.models.methods import METHODS
lazy from diagnosis.models.model import Model
lazy from diagnosis.models.pipeline import MethodPipeline
lazy from diagnosis.monitor import MachineMonitor, Monitor, diagnose, monitor_for
lazy from diagnosis.verdict import Finding, Measurement, Speed, Verdict

__all__ = [
    "APMDP",
    "LDA",
    "LPP",
    "MDP",
    "METHODS",
    "ORDER_FEATURES",
    "SHTM",
    "SIOSTM",
    "SIOSVM",
    "SVDD",
    "SVM",
    "Baseline",
    "BearingEvidence",
    "BearingMeasurement",
    "BearingMonitor",
    "BearingThresholds",
    "CrankAngle",
    "EngineEvidence",
    "EngineMonitor",
    "FaultLine",
    "Finding",
    "HealthTracker",
    "HistorySeries",
    "IndicatorSet",
    "Kurtogram",
    "LifeModel",
    "MachineIndicators",
    "MachineMonitor",
    "Measurement",
    "MethodPipeline",
    "Misfire",
    "MisfireThresholds",
    "Model",
    "Monitor",
    "OrderMap",
    "SVDDSearch",
    "ShaftAngle",
    "Speed",
    "TrendThresholds",
    "UnusableRecordingError",
    "Verdict",
    "WindowFeatures",
    "band_pass",
    "classify_window",
    "cp_decompose",
    "cp_kernel",
    "crank_angle",
    "diagnose",
    "divisibility",
    "engine_cycles",
    "engine_tensors",
    "envelope_spectrum",
    "fault_lines",
    "kurtogram",
    "measure_bearing",
    "measure_indicators",
    "monitor_for",
    "normalise_tensors",
    "order_features",
    "order_map",
    "order_spectrum",
    "resample_by_angle",
    "symptom_parameters",
    "synchronous_average",
    "tacho_speed",
]
