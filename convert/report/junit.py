"""JUnit XML: a suite for each model, and a case for each check."""

from collections.abc import Sequence
from xml.etree import ElementTree

from convert.report.suites import Suite
from convert.report.summary import RANDOM_WEIGHTS
from convert.report.terminal import printable

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(command: str, suites: Sequence[Suite]) -> str:
    root = ElementTree.Element("testsuites", name=f"convert {command}")
    root.extend(_suite(command, suite) for suite in suites)
    for element in (root, *root):
        element.attrib |= {count: str(len(element.findall(f".//{tag}"))) for count, tag in _COUNTED.items()}
    del root.attrib["skipped"]  # Jenkins' schema has it only for a single suite
    for case in root.iter("testcase"):
        case.set("time", "0")  # some readers take its absence for NaN
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _suite(command: str, suite: Suite) -> ElementTree.Element:
    name = printable(suite.name)
    element = ElementTree.Element("testsuite", name=name, time=f"{suite.seconds:.2f}")
    if suite.error:
        case = ElementTree.SubElement(element, "testcase", classname=name, name=command)
        ElementTree.SubElement(case, "error", message=printable(suite.error)).text = printable(suite.error)
    for check in suite.checks:
        case = ElementTree.SubElement(element, "testcase", classname=name, name=printable(check.name))
        lines = [*check.lines, *([f"The weights are {RANDOM_WEIGHTS}."] if suite.random_weights else [])]
        if check.passed:
            detail = ElementTree.SubElement(case, "system-out")
        else:
            detail = ElementTree.SubElement(
                case, "skipped" if check.waived else "failure", message=printable(check.message)
            )
        detail.text = "\n".join(map(printable, lines))
    return element
