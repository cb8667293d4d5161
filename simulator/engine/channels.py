"""The channels that the engine can record."""

from collections.abc import Mapping
from functools import cache

from simulator.sensors.channels import ChannelSpec, define_accelerometer, define_voltage

_FORCE = ChannelSpec("", "N", 5.0, (-1e5, 1e5), 3)
_TORQUE = ChannelSpec("", "N m", 0.2, (-5e3, 5e3), 1)

# The fields of the kernel's output record. These have one value per cylinder or main bearing.
VECTOR_SIGNALS = frozendict(
    pressure=ChannelSpec("Cylinder pressure", "bar", 0.02, (-5, 200), 3, 0.2),
    piston_position=ChannelSpec("Piston displacement from top dead centre", "m"),
    piston_acceleration=ChannelSpec("Piston acceleration, downward", "m/s²"),
    side_thrust=ChannelSpec("Force of the piston on the liner", "N"),
    rod_force=ChannelSpec("Compressive force in the connecting rod", "N"),
    main_bearing=ChannelSpec("Magnitude of a main bearing's load", "N"),
)
SCALAR_SIGNALS = frozendict(
    crank_speed=ChannelSpec("Speed of the flywheel", "rad/s", 0.02, (0, 1100)),
    crank_acceleration=ChannelSpec("Acceleration of the flywheel", "rad/s²", 5.0, (-5e4, 5e4), 3),
    crank_angle=ChannelSpec(
        "Angle from cylinder 1's firing TDC, 0 to 4π", "rad", is_filtered=False
    ),
    piston_force=_FORCE._replace(description="Inertia force of piston 1, downward"),
    bearing_force=_FORCE._replace(description="Magnitude of the load on the middle main bearing"),
    crank_pin_force=_FORCE._replace(description="Magnitude of the load on throw 1"),
    crank_torque=_TORQUE._replace(description="Torque of all pistons on the crankshaft"),
    flywheel_moment=_TORQUE._replace(description="The flywheel's inertia times its acceleration"),
    generator_torque=_TORQUE._replace(description="Braking torque of the generator"),
    block_vertical=define_accelerometer("Acceleration of the block along the bores"),
    block_lateral=define_accelerometer("Acceleration across the bores, 0.25 m from the roll axis"),
    manifold_pressure=ChannelSpec("Intake manifold pressure", "bar", 0.002, (0, 4), 1),
    generator_angle=ChannelSpec("Generator rotor angle, 0 to 2π", "rad", is_filtered=False),
)
GENERATOR_CURRENTS = tuple(f"generator_current_{phase}" for phase in "abc")
_CURRENT = ChannelSpec("Generator phase current", "A", 0.3, (-800, 800), 0.5, 0.2)
_FUEL = ChannelSpec("Commanded fuel fraction of one cylinder", "", is_filtered=False)


def get_vector_sizes(cylinder_count: int) -> dict[str, int]:
    """Return the number of values of each of `VECTOR_SIGNALS`."""
    return dict.fromkeys(VECTOR_SIGNALS, cylinder_count) | {"main_bearing": cylinder_count + 1}


@cache
def list_kernel_signals(cylinder_count: int) -> Mapping[str, ChannelSpec]:
    """Return the signals that the kernel computes, in the order of its output record."""
    sizes = get_vector_sizes(cylinder_count).items()
    vectors = {f"{name}_{i + 1}": VECTOR_SIGNALS[name] for name, size in sizes for i in range(size)}
    return frozendict(vectors, **SCALAR_SIGNALS)


@cache
def list_channels(cylinder_count: int) -> Mapping[str, ChannelSpec]:
    """Return all channels of an engine."""
    return frozendict(
        crank=ChannelSpec("Times at which the teeth of the trigger wheel pass"),
        cam=ChannelSpec("Rising edges of the cam sensor, one per cycle"),
        crank_voltage=define_voltage("Reluctance pickup; it falls through 0 at each tooth"),
        cam_voltage=define_voltage("The cam sensor's 5 V pulse"),
        **list_kernel_signals(cylinder_count),
        **dict.fromkeys(GENERATOR_CURRENTS, _CURRENT),
        fuel_command=_FUEL._replace(description="Commanded fuel fraction, mean of the cylinders"),
        **{f"fuel_command_{i + 1}": _FUEL for i in range(cylinder_count)},
    )
