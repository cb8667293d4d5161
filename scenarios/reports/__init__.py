"""Reports: results as sections of text, tables and plots, for a terminal or an HTML page."""

lazy from scenarios.reports.condition import of_baseline, of_life_evaluations, of_station, of_trend
lazy from scenarios.reports.evaluations import of_evaluations, of_study
lazy from scenarios.reports.machines.base import MachineReport
lazy from scenarios.reports.page import Section, Table, write_page
lazy from scenarios.reports.picture import show_picture, write_picture
lazy from scenarios.reports.results import of_recording, of_verdict
lazy from scenarios.reports.sessions import of_session

__all__ = [
    "MachineReport",
    "Section",
    "Table",
    "of_baseline",
    "of_evaluations",
    "of_life_evaluations",
    "of_recording",
    "of_session",
    "of_station",
    "of_study",
    "of_trend",
    "of_verdict",
    "show_picture",
    "write_page",
    "write_picture",
]
