"""An in-wheel motor, or any other rig, on a rolling bearing with Hertz contacts."""
