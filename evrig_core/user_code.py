"""Loading a user's own code, and reporting its exceptions in one line."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
lazy import runpy
lazy import traceback

from evrig_core.errors import InputError, format_suggestion
from evrig_core.filesystem import PathLike, validate_input_path
from evrig_core.packages import (
    INSTALL_DIRECTORY,
    PACKAGE_NAMES,
    add_import_directory,
    find_shadowing_modules,
)


def load_object(reference: str, directory: PathLike = ".") -> Any:
    """Return the object `module:name`, whose module is installed or lies in `directory`."""
    module_name, _, name = reference.rpartition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in [*module_name.split("."), name]):
        raise InputError(f"{reference!r} is not of the form module:name")
    with _run_user_code(Path(directory), f"cannot import {module_name!r}"):
        module = _import_module(module_name, Path(directory))
    if not hasattr(module, name):
        suggestion = format_suggestion(name, (key for key in vars(module) if key[0] != "_"))
        raise InputError(f"{reference}: {module_name} has no {name!r}; {suggestion}")
    return getattr(module, name)


def _import_module(name: str, directory: Path) -> ModuleType:
    """Import `name`. A user's module with the name of a package gets a private name."""
    package, dot, submodule = name.partition(".")
    if path := find_shadowing_modules(directory.resolve()).get(package):
        package = f"_user_{package}"
        if getattr(sys.modules.get(package), "__file__", None) != str(path):
            spec = importlib.util.spec_from_file_location(package, path)
            assert spec is not None and spec.loader is not None  # noqa: PT018
            sys.modules[package] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[package])
    return importlib.import_module(package + dot + submodule)


def run_script(path: PathLike) -> dict[str, Any]:
    """Execute a Python file and return its globals."""
    path = validate_input_path(path)
    with _run_user_code(path.parent, str(path)):
        return runpy.run_path(str(path))


@contextmanager
def _run_user_code(directory: Path, context: str) -> Iterator[None]:
    """Make `directory` importable, and report any exception of the block as an InputError."""
    add_import_directory(directory)
    importlib.invalidate_caches()
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"{context}: {describe_exception(error)}"
        if isinstance(error, ImportError | AttributeError):
            for name, path in find_shadowing_modules(directory).items():
                message += f"; {path} shadows evrig's package {name!r}, so rename it to import it"
        raise InputError(message) from error


def describe_exception(error: BaseException) -> str:
    """Return an exception in one line, with its last location in the user's code."""
    packages = (f"{INSTALL_DIRECTORY / name}{os.sep}" for name in PACKAGE_NAMES)
    libraries = (sys.prefix, sys.base_prefix, "<", *packages)
    location = ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if not (file_name := frame.f_code.co_filename).startswith(libraries):
            location = f" ({Path(file_name).name}, line {line_number})"
    prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{prefix}{' '.join(str(error).split())}{location}"
