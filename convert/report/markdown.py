"""Markdown, for a CI job's summary or a pull request."""

from collections.abc import Sequence

from convert.report.markup import as_markdown
from convert.report.suites import Check, Suite
from convert.report.tables import Table

_MARKS = {True: "pass", False: "**FAIL**", None: ""}


def render_markdown(command: str, suites: Sequence[Suite]) -> str:
    """Of several models, only those that did not pass are shown in full."""
    failed = [suite for suite in suites if not suite.passed]
    if len(suites) == 1:
        return _in_full(f"## convert {command}:", suites[0])
    title = f"## convert {command}: {len(suites) - len(failed)} of {len(suites)} passed\n"
    rows = [(_name(suite), _verdict(suite), "; ".join(map(_brief, suite.checks))) for suite in suites]
    table = Table(("Model", "Result", "Checks"), rows).markdown()
    return "\n".join([title, table, *(_in_full("###", suite) for suite in failed)])


def _in_full(heading: str, suite: Suite) -> str:
    title = f"{heading} {_verdict(suite)}, {as_markdown(_name(suite))}\n\n"
    if suite.error:
        return f"{title}{as_markdown(suite.error)}\n"
    rows = (
        f"| {each.title} | {_MARKS[each.passed]} | {'<br>'.join(map(as_markdown, each.lines))} |\n"
        for each in suite.sections
    )
    return f"{title}| | Result | Detail |\n| --- | --- | --- |\n{''.join(rows)}"


def _name(suite: Suite) -> str:
    return suite.name + " (random weights)" * suite.random_weights


def _verdict(suite: Suite) -> str:
    return "ERROR" if suite.error else "passed" if suite.passed else "FAILED"


def _brief(check: Check) -> str:
    failed = "failed, but is not gated" if check.waived else "FAILED"
    return f"{check.name} {'passed' if check.passed else failed}"
