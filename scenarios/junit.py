"""Checks as JUnit XML, for CI servers."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from evrig_core.filesystem import PathLike, write_atomically
from scenarios.checks import Check


def write_junit(
    suites: Mapping[str, Sequence[Check]],
    path: PathLike,
    *,
    overwrite: bool = False,
    properties: Mapping[str, object] = frozendict(),
) -> None:
    """Write one test suite for each named list of checks, with the same `properties`."""
    root = ElementTree.Element("testsuites")
    for name, checks in suites.items():
        failure_count = sum(not check.passed for check in checks)
        counts = {"tests": len(checks) or 1, "failures": failure_count, "skipped": int(not checks)}
        suite = _add_element(root, "testsuite", name=name, errors=0, **counts)
        _add_properties(suite, properties)
        if not checks:  # a CI server shows an empty suite as passed
            case = _add_element(suite, "testcase", classname=name, name="completes a check")
            _add_element(case, "skipped", message="nothing was checked, so nothing has passed")
        for check in checks:
            case = _add_element(
                suite, "testcase", classname=name, name=check.name, time=check.latency_s or 0
            )
            _add_properties(case, check.limit._asdict() if check.limit else {})
            if not check.passed:
                _add_element(case, "failure", message=check.seen)
            _add_element(case, "system-out").text = _sanitise_xml_text(check.seen)
    ElementTree.indent(root)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        ElementTree.ElementTree(root).write(temporary_path, encoding="utf-8", xml_declaration=True)


def _add_properties(parent: ElementTree.Element, properties: Mapping[str, object]) -> None:
    if values := {name: value for name, value in properties.items() if value not in (None, "")}:
        element = _add_element(parent, "properties")
        for name, value in values.items():
            _add_element(element, "property", name=name, value=value)


def _add_element(
    parent: ElementTree.Element, tag: str, **attributes: object
) -> ElementTree.Element:
    texts = {name: _sanitise_xml_text(str(value)) for name, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, texts)


def _sanitise_xml_text(text: str) -> str:
    """Replace the characters that XML cannot hold, even escaped."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
