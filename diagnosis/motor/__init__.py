"""Diagnosis of a three-phase motor from its currents, voltages and vibration."""
