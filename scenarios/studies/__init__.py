"""Studies of particular machines: two papers' tables, and simulation-to-real transfer."""

lazy from scenarios.studies.reproduction import reproduce
lazy from scenarios.studies.tables import Study

__all__ = ["Study", "reproduce"]
