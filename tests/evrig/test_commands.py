import json
import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

import diagnosis
import recordings
from recordings.manifest import read_manifest
from scenarios import Scenario

FAULTS = [("engine", f"misfire-{n}") for n in (1, 2, 3, 4)]
FAULTS += [("wheel", part) for part in ("inner", "outer", "ball")]


@pytest.mark.parametrize(
    ("machine", "label"), [*FAULTS, ("engine", "healthy"), ("wheel", "healthy")]
)
def test_diagnose_gives_same_verdict_from_simulator_file_and_socket(
    request, examples, evrig, spawn, machine, label
):
    scenario = examples / f"{machine}_sweep.toml"
    server = spawn("evrig", "serve", scenario, "--case", label, "--fast", "--write-bench", "b.toml")
    run = Scenario(scenario).select_run(label)
    bench = run.create_simulator()
    for fault in run.case.faults:
        bench.inject(fault)
    direct = diagnosis.diagnose(bench.read(run.case.seconds))
    assert direct.label == label

    assert re.fullmatch(r"TCPIP\d?::127\.0\.0\.1::\d+::SOCKET\n", server.stdout.readline())
    assert evrig("record", "b.toml", "--seconds", run.case.seconds, "--out", "r.nc").returncode == 0
    stored = request.getfixturevalue(f"{machine}_manifest").with_name(run.file_name)
    from_file, from_socket = map(
        json.loads, evrig("diagnose", stored, "r.nc", "--json").stdout.splitlines()
    )
    assert from_file == {"file": str(stored)} | json.loads(json.dumps(direct.as_json()))
    findings = [
        [(f["kind"], f.get("cylinder")) for f in a["faults"]] for a in (from_file, from_socket)
    ]
    assert (from_socket["verdict"], findings[1]) == (direct.verdict, findings[0])

    captured = recordings.read("r.nc")
    assert captured.truth is None
    with open("b.toml") as bench_file:  # noqa: PTH123
        client_visible_text = bench_file.read().replace('rotating_ring = "outer"', "") + str(
            captured.provenance
        )
    assert not re.search("misfire|inner|outer|ball|healthy", client_visible_text)
    server.terminate()
    assert server.wait(10) == 0


@pytest.mark.parametrize(
    ("name", "rpm", "kinds"),
    [
        ("DE_IR007_105", 1797, ["inner"]),
        ("DE_OR007_130", 1796, ["outer"]),
        ("DE_normal_097", 1796, []),
    ],
)
def test_diagnose_identifies_real_bearing_faults(real_data, evrig, name, rpm, kinds):
    path = real_data / "bearings" / "cwru" / f"{name}.wav"
    result = json.loads(evrig("diagnose", path, "--bearing", 6205, "--rpm", rpm, "--json").stdout)
    assert [fault["kind"] for fault in result["faults"]] == kinds
    assert result["verdict"] != "undecided"


def test_diagnose_continues_after_invalid_file(wheel_manifest, evrig, tmp_path):
    good = read_manifest(wheel_manifest)[0].path
    (tmp_path / "empty.nc").touch()
    (tmp_path / "cut.nc").write_bytes(good.read_bytes()[:20_000])
    done = evrig("diagnose", "absent.nc", "empty.nc", "cut.nc", good, "--json")
    *bad, last = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 2
    assert [result["file"] in result["error"] for result in bad] == [True] * 3
    assert last["verdict"] == "no-fault-found"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("diagnose {file} --orders bpfo=3,58", "--orders"),
        ("diagnose {file} --orders bfpo=3.5", "did you mean"),
        ("diagnose {file} --bearing 9999", "--bearing: no geometry"),
        ("diagnose {file} --rpm -5", "--rpm: should be greater than 0"),
        ("diagnose {file} --rate 100", "--rate"),
        ("diagnose {file} --wheel 60-2 --bearing 6205", "(see --wheel, --bearing)"),
        ("diagnose {file} --method siostm", "must be trained first"),
        ("diagnose {file} --method nowhere:f", "cannot import 'nowhere'"),
        ("diagnose {file} --model {file}", "model"),
        ("diagnose {file} --report mine.txt", "set overwrite (see --overwrite)"),
        ("convert {file} mine.txt", "mine.txt"),
        ("plot {file} --out a.doc", ".png"),
        ("train {manifest} --method svm --out mine.txt", "mine.txt: already exists"),
        ("train {manifest} --method apmdp --out m", "did you mean 'apmdp-svdd'"),
        ("evaluate {manifest} --by widht_mm", "did you mean 'width_mm'"),
        ("evaluate {manifest} --min-accuracy 95", "95%"),
        ("evaluate {manifest} --jobs 0", "--jobs"),
        ("evaluate mine.txt", "mine.txt"),
        ("simulate absent.toml --out d", "absent.toml: no such file"),
        ("serve {file} --write-bench mine.txt", "mine.txt: already exists"),
        ("recover absent.nc", "nothing to recover"),
    ],
)
def test_command_exits_2_with_one_line_when_input_is_invalid(
    wheel_manifest, evrig, tmp_path, arguments, message
):
    (tmp_path / "mine.txt").write_text("mine")
    file = read_manifest(wheel_manifest)[0].path
    done = evrig(*(word.format(file=file, manifest=wheel_manifest) for word in arguments.split()))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.txt", "mine")]


def test_diagnose_applies_trained_model_without_other_options(
    engine_manifest, wheel_manifest, evrig
):
    assert (
        evrig("train", engine_manifest, "--method", "siostm", "--out", "m", "--jobs", 1).returncode
        == 0
    )
    files = read_manifest(engine_manifest)[-1].path, read_manifest(wheel_manifest)[0].path
    engine, wheel = map(
        json.loads, evrig("diagnose", *files, "--model", "m", "--json").stdout.splitlines()
    )
    assert engine["faults"][0]["cylinder"] == 4
    assert wheel["verdict"] == "undecided"


def test_help_imports_no_numerical_library():
    arguments = [sys.executable, "-X", "importtime", "-m", "evrig", "--help"]
    imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert not re.findall(r"\| +(numpy|scipy|numba|pandas|matplotlib)\n", imported)


def test_version_attribute_matches_distribution(evrig):
    assert evrig("--version").stdout == f"evrig {metadata.version('evrig')}\n"
    assert sys.modules["evrig"].__version__ == metadata.version("evrig")


@pytest.mark.parametrize(
    "launcher", [[sys.executable, "-m", "evrig"], [Path(sysconfig.get_path("scripts"), "evrig")]]
)
def test_command_works_beside_modules_named_like_packages(write_text_file, tmp_path, launcher):
    write_text_file("raise SystemExit('the wrong simulator')", "simulator.py")
    write_text_file(
        "from diagnosis import Verdict\ndef mine(_): return Verdict.of('ball')", "diagnosis.py"
    )
    write_text_file('machine = "wheel"\nstep = [{expect = "ball", within_s = 1}]')
    command = [*launcher, "run", "scenario.toml", "--method", "diagnosis:mine"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr


def test_import_names_file_that_shadows_package(write_text_file, tmp_path):
    path = write_text_file("", "simulator.py")
    command = [sys.executable, "-c", "import scenarios; scenarios.plots.plot_channel"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"{path} shadows evrig's package 'simulator'" in completed.stderr
