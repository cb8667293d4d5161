import pytest

from evrig_core.config import validate_config
from recordings import InputError, Nameplate
from recordings.nameplate.engine import parse_tooth_angles_deg


def test_tooth_angles_omit_both_gaps_of_36_2_1_wheel():
    assert parse_tooth_angles_deg("36-2-1") == (*range(0, 170, 10), *range(180, 340, 10))


def test_tooth_angles_start_at_first_listed():
    assert parse_tooth_angles_deg(" 10 / 80.5/190") == (0, 70.5, 180)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"wheel": "sixty"}, "no crank wheel"),
        ({"wheel": "60"}, "no crank wheel"),
        ({"wheel": "4-4"}, "no teeth"),
        ({"wheel": "0-0"}, "1 to 10000"),
        ({"wheel": "99999999-2"}, "1 to 720"),
        ({"wheel": "35-2-1"}, "even"),
        ({"wheel": "36-2-2-2"}, "angles in degrees"),
        ({"wheel": "0/180/90"}, "must rise"),
        ({"wheel": "0/180/360"}, "less than 360"),
        ({"firing_order": [1, 3, 3, 2]}, "1 to 4 once"),
        ({"firing_order": [1, 3, 2], "cylinders": 4}, "1 to 4 once"),
        ({"firing_order": []}, "once"),
    ],
)
def test_nameplate_error_names_invalid_engine_key(keys, cause):
    with pytest.raises(InputError, match=cause) as error:
        validate_config(Nameplate, keys)
    assert next(iter(keys)) in str(error.value)


def test_firing_sequence_contains_only_known_cylinders():
    plate = Nameplate(firing_order="3-4-2-1")
    assert (plate.cylinder_count, plate.firing_sequence) == (4, (1, 3, 4, 2))
    assert Nameplate(cylinders=4).firing_sequence == (1,)
