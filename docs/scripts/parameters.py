"""Write docs/parameters.md from the simulators' own models; a test checks that it is current.

python -m docs.scripts.parameters [OUTPUT_PATH]
"""

import json
import re
import sys
from pathlib import Path

from pydantic import BaseModel

from simulator import Engine, Motor, Vehicle, Wheel
from simulator.base import MAX_FAULTS, MAX_READ_S
from simulator.degradation import Life
from simulator.engine.parameters import CylinderFault
from simulator.faults import SENSOR_FAULTS, TimedFault
from simulator.motor.parameters import PhaseFault
from simulator.parameters import MachineParameters
from simulator.vehicle import parameters as vehicle
from simulator.wheel.parameters import CWRU, RigParameters

PAGE = Path(__file__).parents[1] / "parameters.md"
UNITS = {
    "_v_per_krpm": "V",
    "_mj_kg": "MJ/kg",
    "_kg_m2": "kg m²",
    "_nm_rad": "N m/rad",
    "_nm_s": "N m s",
    "_n_s_m": "N s/m",
    "_n_m": "N/m",
    "_mm_s": "mm/s",
    "_per_s": "1/s",
    "_mm2": "mm²",
    "_nm": "N m",
    "_g_m": "g m",
    "_ohm": "Ω",
    "_mh": "mH",
    "_wb": "Wb",
    "_kwh": "kWh",
    "_per_m": "1/m",
    "_m2": "m²",
    "_percent": "%",
    "_v": "V",
    "_a": "A",
    "_deg": "°",
    "_bar": "bar",
    "_us": "µs",
    "_um": "µm",
    "_mm": "mm",
    "_hz": "Hz",
    "_kg": "kg",
    "_k": "K",
    "_m": "m",
    "_n": "N",
    "_s": "s",
    "rpm": "rpm",
}


def format_toml(value):
    match value:
        case BaseModel():
            return "{ " + ", ".join(f"{key} = {format_toml(item)}" for key, item in value) + " }"
        case tuple():
            return "[" + ", ".join(map(format_toml, value)) + "]"
        case float():
            return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:g}")
    return json.dumps(value)


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def is_inherited(name, field, model):
    return repr(model.model_fields.get(name)) == repr(field)


def format_fields(model, excluded=()):
    """Return a table of a model's fields, except those inherited from `excluded`."""
    rows = []
    for name, field in model.model_fields.items():
        if name == "kind" or any(is_inherited(name, field, other) for other in excluded):
            continue
        limits = {
            k: getattr(m, k)
            for m in field.metadata
            for k in ("gt", "ge", "lt", "le")
            if hasattr(m, k)
        }
        prefixes = {"gt": "over ", "ge": "", "lt": "under ", "le": ""}
        span = " to ".join(
            prefixes[k] + format_toml(float(limits[k])) for k in prefixes if k in limits
        )
        unit = next((unit for end, unit in UNITS.items() if name.endswith(end)), "")
        default = "" if field.default in (None, (), {}) else f"`{format_toml(field.default)}`"
        rows.append([f"`{name}`", default, unit, span, field.description])
    return format_table(["Key", "Default", "Unit", "Range", "Meaning"], rows)


def format_faults(kinds, excluded=()):
    names_by_model = {}
    for name, model in kinds.items():
        names_by_model.setdefault(model, []).append(f"`{name}`")
    return "\n\n".join(
        f"{', '.join(names)}: {model.__doc__[0].lower()}{model.__doc__[1:]}\n\n"
        + format_fields(model, [TimedFault, *excluded])
        for model, names in names_by_model.items()
    )


def get_machine_faults(machine, known=SENSOR_FAULTS):
    return {name: model for name, model in machine.FAULTS.items() if name not in known}


def format_channels(machine, known_channels):
    families = {}
    for name, spec in machine.CHANNELS.items():
        if name not in known_channels:
            families.setdefault((re.sub(r"_(\d+|[abc])$", "", name), spec), []).append(name)
    rows = [
        [
            f"`{names[0]}`" + (f" to `_{names[-1][-1]}`" if names[1:] else ""),
            "edges" if spec.unit is None else spec.unit,
            format_toml(float(spec.noise)) if spec.span else "",
            " to ".join(format_toml(float(end)) for end in spec.span or ()),
            spec.description,
        ]
        for (_, spec), names in families.items()
    ]
    return (
        f"Recorded by default: {format_names(machine.DEFAULT)}. "
        f"Wired to a DAQ: {format_names(machine.WIRED)}.\n\n"
        + format_table(["Channel", "Unit", "Noise, rms", "Range", "Meaning"], rows)
    )


def format_names(names):
    return ", ".join(f"`{name}`" for name in names)


def format_machine_section(machine, base=MachineParameters, known_channels=()):
    return f"""### Set-points

{format_fields(machine.Setpoints)}

### Parameters

{format_fields(machine.Parameters, [machine.Setpoints, base])}

`ideal = true` sets these to 0: {format_names(machine.Parameters.RANDOM_EFFECTS)}.

### Channels

{format_channels(machine, known_channels)}"""


def format_page():
    motor_defaults = format_names(f"{key} = {x:g}" for key, x in vehicle.MOTOR_DEFAULTS.items())
    state_rows = [[f"`{n}`", s.unit, s.description] for n, s in vehicle.STATE_CHANNELS.items()]
    cwru_rows = [[f"`{key}`", f"`{format_toml(value)}`"] for key, value in CWRU.items()]
    return f"""# Simulator parameters

<!-- Written by `python -m docs.scripts.parameters`. Edit the models in simulator/, not this. -->

This page lists every simulator key with its default. A scenario file takes the same keys.
[physics.md](physics.md) has the equations that they enter.

```python
from simulator import Engine

engine = Engine({{"rpm": 2200, "manifold_bar": 0.6}}, seed=1, unit=3, channels=["crank", "cam"])
engine.inject({{"kind": "misfire", "cylinder": 2, "probability": 0.1, "start_s": 2}})
engine.set(rpm=3000, ramp_s=4)
recording = engine.read(5)  # recording.truth.spans has each affected firing

engine.set(fuel=0, generator=0)  # a fuel cut with the generator off
coast_down = engine.read(1)
```

- Parameters and faults can also be keywords: `Engine(rpm=2200)`, `engine.inject(kind=…)`.
- `seed` and `unit` select the specimen, and together with `run` they select the noise. The
  samples do not depend on the block size.
- A set-point is a parameter that `set` can change during a run. Before the first `read`, `set`
  without a ramp and `inject` without `start_s` give the state in which the machine settles.
- A command reaches the wheel within 5 ms and the engine within 17 ms at the default rates. An
  engine fault then affects the next charge, 270° before its top dead centre.
- A channel without a range is an internal state, recorded exactly. The others have a sensor.
- One `read` takes at most {MAX_READ_S:g} s, and {MAX_FAULTS} faults can be pending. `blocks`
  reads any length in constant memory.

## All machines

A machine's own table overrides these defaults.

{format_fields(MachineParameters)}

### Faults

Every fault has a `kind` and these:

{format_fields(TimedFault)}

Labels omit sensor faults. The tooth faults affect both the edges and the voltage of the
crank or tacho pickup.

{format_faults(SENSOR_FAULTS)}

## Engine

{format_machine_section(Engine)}

### Faults

Each fault has these keys. Once it has affected a firing, its label has the form `misfire-2`.

{format_fields(CylinderFault, [TimedFault])}

{format_faults(get_machine_faults(Engine), [CylinderFault])}

## Wheel

{format_machine_section(Wheel)}

### Faults

Any number of spalls can act together. With `scatter`, a specimen's spalls differ from the given
width by 20 % rms, and one without `position_deg` is up to 40° from the middle of the load zone.

{format_faults(get_machine_faults(Wheel))}

### Presets

| `preset` | Rig |
| --- | --- |
| `paper` | The in-wheel motor of the bearing paper, on a road: the defaults above |
| `cwru` | The drive end of Case Western Reserve University's motor rig, with a 7 mil spall |
| `bench` | `cwru` scaled to `bearing` |

In `bench`, load, masses, mounts, clearance and a 0.3 mm spall scale with the bearing, so that the
contact stress and the ring mode stay as they are.
`{{"bearing": "6203", "rotating_ring": "outer", "rpm": 900, "rate_hz": 25600}}` is a complete
rig. Give `contact = "roller"` and `rows` where they apply, and `preset = "paper"` to put the
bearing into the wheel instead. A specified key overrides the preset.
`cwru` sets:

{format_table(["Key", "Value"], cwru_rows)}

### Life

These are the keys of a scenario's `[life]` table, and of `plan_life` on a wheel or a motor.

{format_fields(Life)}

## Motor

The motor also has the wheel's faults and channels, and its parameters except `preset`, `motor`,
`motor_forces_n` and `inverter_n`. If neither `vibration` nor `contact_force` is recorded, the
bearing is not integrated.

{format_machine_section(Motor, RigParameters, Wheel.CHANNELS)}

### Faults

A label is the kind alone. The first four kinds have this key:

{format_fields(PhaseFault, [TimedFault])}

{format_faults(get_machine_faults(Motor, Wheel.FAULTS), [PhaseFault])}

## Vehicle

### Set-points

{format_fields(Vehicle.Setpoints)}

### Parameters

{format_fields(Vehicle.Parameters, [Vehicle.Setpoints, MachineParameters])}

A drive cycle's first column is the time in seconds. Its speed is in km/h, unless the header says
`mph` or `m/s`. The tables `motor` and `engine` take the parameters of those machines, except the
ones that the vehicle controls. These defaults of the motors differ:
{motor_defaults}.

### Channels

A wheel has the motor's channels, except `tacho_voltage`, with its location appended, as in
`vibration_rear_right`. The locations are {format_names(vehicle.LOCATIONS)}. The electrical
channels are sampled at an eighth of `rate_hz`. The range extender has
{format_names(vehicle.ENGINE_CHANNELS)}. These four are sampled at 100 Hz:

{format_table(["Channel", "Unit", "Meaning"], state_rows)}

The default is everything that the diagnosis uses, with `state_of_charge`: 0.5 MB for each second.

### Faults

The vehicle has the engine's faults, and the motor's with a required `location`. A tooth fault acts
on the crank sensor unless it has a `location`. A label is the kind alone.
"""


if __name__ == "__main__":
    Path(sys.argv[1] if sys.argv[1:] else PAGE).write_text(format_page())
