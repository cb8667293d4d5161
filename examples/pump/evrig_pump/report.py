"""The pump's entries in a report."""

from scenarios.reports import MachineReport


class PumpReport(MachineReport):
    """Adds the impeller to the header, and an action for cavitation."""

    TITLE = "Pump diagnosis report"
    MACHINE_NAME = "Coolant pump"
    MACHINE_FIELDS = frozendict(vanes="{} vanes", rpm="nominal speed {:g} rpm")
    ACTIONS = frozendict(cavitation="Check the coolant level and the suction line.")
