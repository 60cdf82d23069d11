import re
from pathlib import Path

from convert.targets.reasons import ADVISORY, Hazard, Reason
from convert.targets.registry import CHECKED, TARGETS

DOCS = Path(__file__).parents[2] / "docs"


def rows(page, heading):
    """The cells of each row that starts with a code, in the tables under a heading."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = re.findall(r"^\| `.*", section, re.MULTILINE)
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def test_the_reason_codes_are_those_of_the_source():
    assert [row[0] for row in rows("reason-codes.md", "Reasons")] == list(Reason)


def test_the_warning_codes_and_whether_they_fail_are_those_of_the_source():
    documented = [(row[0], row[1]) for row in rows("reason-codes.md", "Warnings")]
    assert documented == [(code, "no" if code in ADVISORY else "yes") for code in Hazard]


def test_the_targets_are_those_of_the_source():
    documented = [(row[0], row[-2], row[-1]) for row in rows("targets.md", "The targets")]
    assert documented == [
        (
            name,
            f"{target.max_ir} / {target.max_opset}",
            "real build" if target.evidence == CHECKED else "source",
        )
        for name, target in TARGETS.items()
    ]
