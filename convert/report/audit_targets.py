"""One model's audits on every target, as a table for someone planning an upgrade."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from convert.report.terminal import printable
from convert.results.placement import AuditResult
from convert.system.units import format_share
from convert.targets.registry import CHECKED, READ


def target_table(audits: Sequence[AuditResult]) -> Iterator[RenderableType]:
    table = Table(box=None, pad_edge=False)
    for heading in ("Target", "Check", "Outcome", "On GPU"):
        table.add_column(heading, no_wrap=True)
    table.add_column("Main cause", overflow="fold")
    for audit in audits:
        table.add_row(
            audit.target + (" *" if audit.evidence == CHECKED else ""),
            Text("pass", "green") if audit.passed else Text("FAIL", "red"),
            audit.outcome,
            "" if audit.outcome == "fails" else format_share(audit.gpu_compute_share),
            Text(printable(_main_cause(audit))),
        )
    yield table
    yield Text("Name one target with --target for every cause and its fix.", "dim")
    yield Text(f"Rules are {READ}, or (*) {CHECKED}.\nPredicted without a GPU.", "dim")


def _main_cause(audit: AuditResult) -> str:
    found = [f"{c.count} × {c.op}: {c.reason}" if c.op else c.reason for c in audit.causes]
    found += dict.fromkeys(warning.code for warning in audit.warnings if warning.changes_results)
    return "".join(found[:1]) + (f" (+{len(found) - 1})" if len(found) > 1 else "")
