"""The vehicle's parameters, set-points, faults and channels."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, create_model

from evrig_core.config import Settings
from recordings.nameplate.vehicle import LOCATIONS, Location
from simulator.engine import parameters as engine
from simulator.engine.channels import list_channels
from simulator.faults import SENSOR_FAULTS, TimedFault, ToothFault
from simulator.motor import parameters as motor
from simulator.parameters import MachineParameters, define_field, format_path
from simulator.sensors.channels import ChannelSpec

ELECTRICAL_RATE_DIVISOR = 8
STATE_RATE_HZ = 100.0

WHEEL_CHANNELS = frozendict(
    {
        name: motor.CHANNELS[name]
        for name in ("vibration", "tacho", "contact_force", "speed", "load", "defect_size")
    },
    **{
        name: spec._replace(rate_divisor=ELECTRICAL_RATE_DIVISOR)
        for name, spec in motor.ELECTRICAL_CHANNELS.items()
    },
)
ENGINE_CHANNELS = frozendict(
    {
        name: list_channels(4)[name]
        for name in ("crank", "cam", "generator_torque", "manifold_pressure")
    },
    crank_speed=list_channels(4)["crank_speed"]._replace(span=(-100, 1000)),
    fuel_command=list_channels(4)["fuel_command"]._replace(rate_divisor=100),
)
STATE_CHANNELS = frozendict(
    vehicle_speed=ChannelSpec("Speed of the vehicle", "km/h"),
    state_of_charge=ChannelSpec("Charge of the battery, as a fraction", ""),
    battery_power=ChannelSpec("Power that the battery delivers, mean of the last second", "W"),
    generator_power=ChannelSpec("Electrical power of the generator, likewise", "W"),
)
CHANNELS = frozendict(
    {f"{name}_{location}": spec for name, spec in WHEEL_CHANNELS.items() for location in LOCATIONS},
    **ENGINE_CHANNELS,
    **STATE_CHANNELS,
)
# The parts' parameters where they differ from a stand-alone machine's.
MOTOR_DEFAULTS = frozendict(
    stator_kg=25.0,
    stator_n_m=22e3,
    stator_n_s_m=1800.0,
    rotor_kg=45.0,
    rotor_n_m=220e3,
    rotor_n_s_m=50.0,
    pulses_per_turn=48,
)


class VehicleSetpoints(Settings):
    """The parameters that `Vehicle.set` can change during a run."""

    grade_percent: float = define_field(0.0, -30, 30, "Slope of the road; positive uphill")
    curvature_per_m: float = define_field(
        0.0, -0.2, 0.2, "1/radius of the bend; positive to the left"
    )


class VehicleParameters(VehicleSetpoints, MachineParameters):
    """The defaults are a plausible mid-size car, not a measured one."""

    FILE_KEYS = ("profile", "drive_cycle")
    NESTED_MODELS: ClassVar[Any] = (motor.MotorParameters, engine.EngineParameters)
    RANDOM_EFFECTS = (*MachineParameters.RANDOM_EFFECTS, "road_roughness")

    drive_cycle: Annotated[str, BeforeValidator(format_path)] = Field(
        "wltc3b", description="`wltc3b`, or a CSV file of time and speed"
    )
    cycle_start_s: float = define_field(
        0.0, 0, 1e9, "Time in the drive cycle at which the run starts"
    )
    road_roughness: float = define_field(4.0, 0, 64, "ISO 8608 class: A is 1, B is 4, C is 16")
    mass_kg: float = define_field(1700.0, 400, 5000, "Total mass, equally on the four wheels")
    drag_area_m2: float = define_field(0.65, 0, 5, "Drag coefficient times frontal area")
    rolling_resistance: float = define_field(0.01, 0, 0.1, "Rolling resistance coefficient")
    wheel_inertia_kg_m2: float = define_field(1.6, 0, 20, "Inertia of each wheel")
    wheelbase_m: float = define_field(2.6, 1, 6, "Distance between the axles")
    track_m: float = define_field(1.55, 0.8, 3, "Distance between left and right wheels")
    height_m: float = define_field(0.55, 0, 2, "Height of the centre of mass")
    battery_kwh: float = define_field(20.0, 0.1, 500, "Battery capacity")
    battery_v: float = define_field(360.0, 50, 1000, "Its open-circuit voltage")
    battery_ohm: float = define_field(0.1, 0, 2, "Its internal resistance")
    state_of_charge: float = define_field(0.25, 0.01, 1, "Its initial charge, as a fraction")
    generator_efficiency: float = define_field(0.95, 0.1, 1, "Electrical over mechanical power")
    motor: dict[str, Any] = Field({}, description="A table of the motors' parameters")
    engine: dict[str, Any] = Field({}, description="A table of the range extender's parameters")


def _add_location(model: type[TimedFault], location_type: Any, default: Any) -> type[TimedFault]:
    """Derive the model of a fault at one of the vehicle's wheels."""
    name = f"Located{model.__name__}"
    # Pickling finds a class by its module and name.
    derived = create_model(
        name, __base__=model, __module__=__name__, location=(location_type, default)
    )
    return globals().setdefault(name, derived)  # type: ignore[no-any-return]


FAULTS: Mapping[str, type[TimedFault]] = frozendict(
    {
        **{
            kind: _add_location(model, Location, ...)
            for kind, model in motor.FAULTS.items()
            if kind not in SENSOR_FAULTS
        },
        **engine.FAULTS,
        **{
            kind: _add_location(model, Location | Literal["engine"], "engine")
            for kind, model in SENSOR_FAULTS.items()
            if issubclass(model, ToothFault)
        },
    }
)
