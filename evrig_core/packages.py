"""evrig's top-level packages, whose generic names can collide with a user's own modules."""

import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

PACKAGE_NAMES = ("evrig", "evrig_core", "scenarios", "simulator", "hil", "diagnosis", "recordings")
INSTALL_DIRECTORY = Path(__file__).resolve().parents[1]


def find_shadowing_modules(directory: Path) -> dict[str, Path]:
    """Return the user's modules in `directory` that have the name of a package, by name."""
    if (directory / __package__).is_dir():  # a checkout or an installation of evrig
        return {}
    return {
        name: path
        for name in PACKAGE_NAMES
        for path in (directory / f"{name}.py", directory / name / "__init__.py")
        if path.is_file()
    }


def add_import_directory(directory: Path) -> None:
    """Put `directory` on `sys.path`: first, or last if a module in it would shadow a package."""
    entry = str(directory.resolve())
    if find_shadowing_modules(directory):
        sys.path[:] = [*(other for other in sys.path if str(Path(other).resolve()) != entry), entry]
    elif entry not in sys.path:
        sys.path.insert(0, entry)


def warn_if_shadowed(*names: str) -> None:
    """Warn about each of the packages `names` for which `import` would find another module."""
    for name in names:
        origin = (spec := find_spec(name)) and spec.origin
        if origin and not Path(origin).resolve().is_relative_to(INSTALL_DIRECTORY / name):
            warnings.warn(f"{origin} shadows evrig's package {name!r}; rename it", stacklevel=3)
