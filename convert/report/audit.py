"""An audit's JSON as a terminal report: the verdict, then what to fix, then the figures."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from convert.report.terminal import console, printable
from convert.results.placement import AuditResult, AuditWarning, Cause
from convert.system.units import format_bytes, format_share

Line = tuple[int, Text]  # an indent, and what follows it

_MOST_GROUPS = 12
_MOST_OPS = 5
_BLANK: Line = (0, Text())


def print_audits(
    audits: Sequence[AuditResult],
    allowed: Collection[str] = (),
    *,
    every_node: bool = False,
    spaced: bool = False,
) -> None:
    """Prints one model's audit, or a table for several targets. `allowed` holds warning codes."""
    out = console()
    out.print(Text(printable(audits[0].model), "bold"), soft_wrap=True)
    if len(audits) > 1:
        from convert.report.audit_targets import target_table

        for part in target_table(audits):
            out.print(part)
    else:
        _print_lines(out, _report(audits[0], allowed, every_node))
        if every_node:
            out.print(Text("\nNodes", "bold"))
            out.file.writelines(_node_lines(audits[0]))  # rich is slow on many thousands of lines
    if spaced:
        out.print()


def _print_lines(out: Console, lines: Iterator[Line]) -> None:
    """Only a terminal gets wrapped lines: in a log, each stays whole for grep and for copying."""
    for indent, text in lines:
        for part in text.wrap(out, max(20, out.width - indent)) if out.is_terminal else [text]:
            part.rstrip()
            out.print(Text(" " * indent) + part, soft_wrap=True)


def _report(audit: AuditResult, allowed: Collection[str], everything: bool) -> Iterator[Line]:
    yield 0, Text(printable(audit.summary), "bold green" if audit.passed else "bold red")
    if audit.graphs:
        yield 0, Text(printable(f"That is {audit.graphs[0].name}, the worst of the bundle's graphs:"))
        for graph in audit.graphs:
            yield (
                2,
                Text(printable(f"{'pass' if graph.passed else 'FAIL'}  {graph.outcome:<5}  {graph.name}")),
            )
    yield from _section("Causes", [_cause(cause) for cause in audit.causes], everything)
    yield from _section("Also on the CPU", _dragged(audit.dragged), everything)
    yield from _section(
        "Warnings",
        _warnings(audit.warnings, lambda each: audit.outcome == "fails" or each.code in allowed),
        everything,
    )
    yield _BLANK
    if audit.outcome != "fails":
        yield from ((0, Text(f"{label:<24}{figure}")) for label, figure in _figures(audit))
    if audit.live:
        from convert.report.parity import live_lines

        yield from (
            (0 if at < 2 else 2, Text(printable(line)))
            for at, line in enumerate(live_lines(audit, audit.live))
        )
    else:
        yield 0, Text(f"Predicted without a GPU, by rules {audit.evidence}.", "dim")


def _section(title: str, entries: list[list[Line]], everything: bool) -> Iterator[Line]:
    if entries:
        yield from (_BLANK, (0, Text(title, "bold")))
    shown = entries if everything else entries[:_MOST_GROUPS]
    for entry in shown:
        yield from entry
    if len(shown) < len(entries):
        yield 2, Text(f"… and {len(entries) - len(shown):,} more; --verbose shows all.")


def _entry(subject: str, detail: str, code: str, where: str, fix: str) -> list[Line]:
    lines = [
        (2, Text.assemble((printable(subject), "bold"), printable(detail))),
        (4, Text(printable(f"[{code}] {where}".strip()), "dim")),
    ]
    return [*lines, (4, Text.assemble(("Fix: ", "cyan"), printable(fix)))] if fix else lines


def _where(name: str, count: int) -> str:
    return f"{'at' if count == 1 else 'first at'} {name}" if name else ""


def _cause(cause: Cause) -> list[Line]:
    subject = f"{cause.count:,} × {cause.op}: " if cause.op else "The model: "
    where = _where(cause.first_node, cause.count)
    return _entry(subject, cause.detail, cause.reason, where, cause.fix)


def _dragged(groups: Sequence[Cause]) -> list[list[Line]]:
    ops_by_reason: dict[tuple[str, str, str], Counter[str]] = {}
    for group in groups:
        key = group.reason, group.detail, group.fix
        ops_by_reason.setdefault(key, Counter())[group.op] += group.count
    entries = []
    for (reason, detail, fix), ops in ops_by_reason.items():
        listed = ", ".join(f"{count:,} {op}" for op, count in ops.most_common(_MOST_OPS))
        more = ", …" if len(ops) > _MOST_OPS else ""
        subject = f"{ops.total():,} {'node' if ops.total() == 1 else 'nodes'}: "
        entries.append(_entry(subject, detail, reason, listed + more, fix))
    return entries


def _warnings(
    warnings: Sequence[AuditWarning], is_accepted: Callable[[AuditWarning], bool]
) -> list[list[Line]]:
    groups: dict[tuple[str, str], list[AuditWarning]] = {}
    for warning in warnings:
        groups.setdefault((warning.code, warning.detail), []).append(warning)
    entries = []
    for (code, detail), (first, *others) in groups.items():
        count, flag = len(others) + 1, f"--allow-warning {code}"
        subject = f"{count:,} × " if first.node else ""
        accept = f" To accept it: {flag}" if first.changes_results and not is_accepted(first) else ""
        entries.append(_entry(subject, detail, code, _where(first.node, count), first.fix + accept))
    return entries


def _figures(audit: AuditResult) -> Iterator[tuple[str, str]]:
    placed = Counter[str](node.placement for node in audit.nodes)
    names = {"migraphx": "on MIGraphX", "rocm": "on ROCm", "cpu": "on the CPU", "folded": "folded away"}
    counts = [f"{placed[placement]:,} {name}" for placement, name in names.items() if placed[placement]]
    yield "Nodes", ", ".join(counts) or "none"
    if audit.precision:
        yield "Precision", audit.precision.upper()
    if found := audit.quantization:
        yield (
            "Quantized products",
            (
                f"{len(found.fused):,} in integers, {len(found.in_float):,} in float; "
                f"pairs that are deleted: {len(found.deleted):,}"
            ),
        )
    yield "Compute on the GPU", format_share(audit.gpu_compute_share)
    if audit.partitions:
        yield "MIGraphX partitions", f"{audit.partitions:,}"
    if audit.outcome != "cpu":
        copied = f"{format_bytes(audit.copied_bytes)} a run" if audit.copied_bytes else "nothing"
        yield "Copied between devices", f"{copied}, besides inputs and outputs"
    if audit.outcome == "split" and audit.open_sizes:
        yield "", "(each size that is not fixed counts as 1; see --input)"


def _node_lines(audit: AuditResult) -> Iterator[str]:
    rows = [(n.placement, printable(n.op), n.reason, printable(n.name)) for n in audit.nodes]
    widths = [max((len(row[column]) for row in rows), default=0) for column in range(3)]
    for row in rows:
        yield "  ".join(["", *map(str.ljust, row, widths), row[3]]).rstrip() + "\n"
