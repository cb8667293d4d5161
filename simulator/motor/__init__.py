"""An outer-rotor permanent-magnet motor with its inverter and controller, on a bearing."""
