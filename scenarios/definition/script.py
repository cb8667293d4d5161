"""Scenario files that are Python scripts."""

import ast
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import read_text
from evrig_core.user_code import run_script
from scenarios.definition.steps import Timeline
from scenarios.definition.sweep import Tables

type TimelineFunction = Callable[[Any], Timeline]
type Commands = Iterator[tuple[Tables, list[Tables]]]  # arguments of Bench.check


def load_script(path: Path) -> tuple[Tables, TimelineFunction]:
    """Execute a script, and return its `scenario` tables and its `timeline` function."""
    namespace = run_script(path)
    scenario, timeline = namespace.get("scenario"), namespace.get("timeline")
    if not (isinstance(scenario, dict) and callable(timeline)):
        message = "a script defines a dict `scenario` and a function `timeline(rig)`"
        raise InputError(message, path=path)
    with add_error_context(path):
        tables = convert_to_tables(scenario)
    if "step" in tables:
        raise InputError("a script has `timeline`, not `step`", path=path)
    return tables, timeline


def convert_to_tables(scenario: Mapping[str, Any]) -> Tables:
    """Return a copy of a scenario's keys with only the types that a TOML file gives."""

    def convert_value(value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value.tolist()

    try:
        return dict(json.loads(json.dumps(dict(scenario), default=convert_value)))
    except AttributeError, TypeError, ValueError, RecursionError:
        raise InputError("`scenario` holds only numbers, text, lists and dicts") from None


def read_sources(path: Path, sources: dict[str, list[str]]) -> dict[str, list[str]]:
    """Add to `sources` the lines of a script and of the modules beside it that it imports."""
    sources[path.name] = (text := read_text(path)).splitlines()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [getattr(node, "module", None), *(alias.name for alias in node.names)]:
                module = path.with_name(f"{name}.py")
                if module.name not in sources and module.is_file() and module.stat().st_size:
                    read_sources(module, sources)
    return sources


def hash_data_files(path: Path, sources: Mapping[str, list[str]]) -> dict[str, str]:
    """Return the SHA-256 of each file that `sources` names in a literal, unless to write it."""
    nodes = [*ast.walk(ast.parse("\n".join(lines))) for lines in sources.values()]
    names, output_names = set[str](), set[str]()
    for node in nodes:
        match node:
            case ast.Constant(str(name)):
                names.add(name)
            case ast.Call(ast.Name("open"), [ast.Constant(str(name)), ast.Constant(str(mode))]):
                output_names |= set() if mode.startswith("r") else {name}
    digests = {}
    for name in names - output_names - sources.keys():
        for file_path in filter(Path.is_file, (path.parent / name, Path(name))):
            with file_path.open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def find_literal_commands(path: Path) -> Commands:
    """Yield the set-points and faults that a script's `timeline` asks for, without executing it.

    These are its unconditional calls of `set` and `inject` whose arguments are literals, or
    variables of a loop over literals.
    """
    for node in ast.parse(read_text(path)).body:
        match node:
            case ast.FunctionDef(name="timeline", args=ast.arguments(args=[rig, *_])):
                yield from _find_commands(node.body, rig.arg, {})


def _find_commands(statements: list[ast.stmt], rig_name: str, variables: Tables) -> Commands:
    for statement in statements:
        with suppress(ValueError, TypeError, KeyError):  # not a literal
            match statement:
                case ast.For(target=ast.Name(name), iter=values, body=body) if not any(
                    isinstance(node, ast.Continue | ast.Break)
                    or (
                        isinstance(node, ast.Name)
                        and node.id == name
                        and type(node.ctx) is ast.Store
                    )
                    for node in [*ast.walk(child) for child in body]
                ):
                    for value in ast.literal_eval(values):
                        yield from _find_commands(body, rig_name, variables | {name: value})
                case ast.Expr(
                    ast.Call(
                        ast.Attribute(ast.Name(owner), "set" | "inject" as command), [], keywords
                    )
                ) if owner == rig_name and all(item.arg for item in keywords):
                    arguments = {
                        str(item.arg): variables[item.value.id]
                        if isinstance(item.value, ast.Name)
                        else ast.literal_eval(item.value)
                        for item in keywords
                        if item.arg != "ramp_s"
                    }
                    yield (arguments, []) if command == "set" else ({}, [arguments])
