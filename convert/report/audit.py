"""An audit's JSON as a terminal report: the verdict, then what to mend, then the figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from convert.report.audit_units import format_bytes, format_share
from convert.report.terminal import console, printable

Audit = dict[str, Any]

_MOST_GROUPS = 12
_MOST_OPS = 5


def print_audits(audits: Sequence[Audit], *, every_node: bool = False, spaced: bool = False) -> None:
    """Print one model's audit, or a table when it was audited for several targets."""
    out = console()
    out.print(Text(printable(audits[0]["model"]), "bold"), soft_wrap=True)
    if len(audits) > 1:
        from convert.report.audit_tables import target_table

        parts = target_table(audits)
    else:
        parts = _report(audits[0], every_node)
    for part in parts:
        out.print(part, crop=False)
    if spaced:
        out.print()


def _report(audit: Audit, every_node: bool) -> Iterator[RenderableType]:
    yield Text(printable(audit["summary"]), "bold green" if audit["passed"] else "bold red")
    yield from _section("Causes", [_cause(cause) for cause in audit["causes"]], every_node)
    yield from _section("Dragged along", _dragged(audit["dragged"]), every_node)
    yield from _section("Warnings", _warnings(audit["warnings"]), every_node)
    if every_node:
        from convert.report.audit_tables import node_lines

        yield Text("\nNodes", "bold")
        yield node_lines(audit)
    yield Text()
    if audit["outcome"] != "fails":
        yield from (Text(f"{label:<24}{figure}") for label, figure in _figures(audit))
    yield Text(f"{audit['basis'].capitalize()} without a GPU, by rules {audit['evidence']}.", "dim")


def _section(title: str, entries: list[list[Text]], everything: bool) -> Iterator[RenderableType]:
    if entries:
        yield Text(f"\n{title}", "bold")
    shown = entries if everything else entries[:_MOST_GROUPS]
    for first, *rest in shown:
        yield Padding(first, (0, 0, 0, 2), expand=False)
        yield from (Padding(line, (0, 0, 0, 4), expand=False) for line in rest)
    if len(shown) < len(entries):
        yield Text(f"  … and {len(entries) - len(shown)} more; --verbose shows all.")


def _entry(subject: str, detail: str, code: str, where: str, fix: str) -> list[Text]:
    lines = [Text.assemble((printable(subject), "bold"), printable(detail))]
    lines.append(Text(printable(f"[{code}] {where}".strip()), "dim"))
    return [*lines, Text.assemble(("Fix: ", "cyan"), printable(fix))] if fix else lines


def _where(name: str, count: int) -> str:
    return f"{'at' if count == 1 else 'first at'} {name}" if name else ""


def _cause(cause: Audit) -> list[Text]:
    subject = f"{cause['count']:,} × {cause['op']}: " if cause["op"] else "The model: "
    where = _where(cause["first_node"], cause["count"])
    return _entry(subject, cause["detail"], cause["reason"], where, cause["fix"])


def _dragged(groups: list[Audit]) -> list[list[Text]]:
    ops_by_reason: dict[tuple[str, str], Counter[str]] = {}
    for group in groups:
        ops_by_reason.setdefault((group["reason"], group["detail"]), Counter())[group["op"]] += group["count"]
    entries = []
    for (reason, detail), ops in ops_by_reason.items():
        listed = ", ".join(f"{count:,} {op}" for op, count in ops.most_common(_MOST_OPS))
        more = ", …" if len(ops) > _MOST_OPS else ""
        subject = f"{ops.total():,} {'node' if ops.total() == 1 else 'nodes'}: "
        entries.append(_entry(subject, detail, reason, listed + more, ""))
    return entries


def _warnings(warnings: list[Audit]) -> list[list[Text]]:
    groups: dict[tuple[str, str], list[Audit]] = {}
    for warning in warnings:
        groups.setdefault((warning["code"], warning["detail"]), []).append(warning)
    entries = []
    for (code, detail), (first, *others) in groups.items():
        count = len(others) + 1
        subject = f"{count:,} × " if first["node"] else ""
        fix = first["fix"] + (f" To accept it: --allow-warning {code}" if first["changes_results"] else "")
        entries.append(_entry(subject, detail, code, _where(first["node"], count), fix))
    return entries


def _figures(audit: Audit) -> Iterator[tuple[str, str]]:
    placed = Counter(node["placement"] for node in audit["nodes"])
    names = {"migraphx": "on MIGraphX", "rocm": "on ROCm", "cpu": "on the CPU", "folded": "folded away"}
    yield (
        "Nodes",
        ", ".join(f"{placed[key]:,} {name}" for key, name in names.items() if placed[key]) or "none",
    )
    yield "Compute on the GPU", format_share(audit["gpu_compute_share"])
    if audit["partitions"]:
        yield "MIGraphX partitions", f"{audit['partitions']:,}"
    yield "Copied between devices", f"{format_bytes(audit['copied_bytes'])} a run, besides inputs and outputs"
