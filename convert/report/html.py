"""`report.html`: one page with no scripts and no outside resources."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from convert.report.summary import Json, Section, conversion_sections, failed_checks
from convert.report.terminal import printable
from convert.report.units import format_share

_MAX_ROWS = 500
_STYLE = """
:root { color-scheme: light dark;
  --pass: light-dark(#17692f, #6fd58a); --fail: light-dark(#b3261e, #ff8a80); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h1 { overflow-wrap: anywhere; } h2 { margin-top: 2.2rem; font-size: 1.15rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .35rem .9rem .35rem 0; border-top: 1px solid #8884; }
td { overflow-wrap: anywhere; min-width: 3rem; } thead th { border-top: 0; }
.pass { color: var(--pass); font-weight: 600; } .fail { color: var(--fail); font-weight: 600; }
"""


def render_html(manifest: Json) -> str:
    title = _text(
        f"{manifest['name']} {manifest['precision'].upper()}"
        + (" (random weights)" if manifest["weights"]["random"] else "")
    )
    verdict = (
        '<span class="pass">passed</span>'
        if not failed_checks(manifest)
        else f'<span class="fail">failed {failed_checks(manifest)}</span>'
    )
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}: {verdict}</h1>",
        f"<table>{''.join(map(_section, conversion_sections(manifest)))}</table>",
        *(_parity(run) for run in (manifest["parity"], manifest["parity"]["on_cpu"]) if run),
        _records(
            f"Nodes off the GPU ({manifest['audit']['basis']})",
            manifest["audit"]["causes"],
            ("count", "op", "reason", "detail", "fix"),
        ),
        _records("Warnings", manifest["audit"]["warnings"], ("code", "node", "detail", "fix")),
        _records(
            "Rewritten nodes",
            (manifest["rewrites"] or {}).get("nodes", []),
            ("node", "op", "reason", "rule", "new_nodes", "placement_before", "placement_after"),
        ),
        _records(
            "Nodes kept in FP32", (manifest["fp16"] or {}).get("kept", []), ("node", "op", "reason", "detail")
        ),
        _table(
            "Stages",
            ("Stage", "Seconds", "Changes"),
            [(s["name"], s["seconds"], "; ".join(s["changes"])) for s in manifest["stages"]],
        ),
        _table(
            "Recipe",
            ("Key", "Value"),
            [
                (key, _value(value))
                for key, value in manifest["recipe"].items()
                if value not in (None, [], {})
            ],
        ),
        _table("Files", ("File", "Bytes", "SHA-256"), _files(manifest)),
        _table("Versions", ("Package", "Version"), list(manifest["versions"].items())),
        "</body></html>",
    ]
    return "\n".join(filter(None, parts)) + "\n"


def _section(section: Section) -> str:
    mark = {True: '<td class="pass">pass</td>', False: '<td class="fail">fail</td>', None: "<td></td>"}[
        section.passed
    ]
    return f"<tr><th>{section.title}</th>{mark}<td>{'<br>'.join(map(_text, section.lines))}</td></tr>"


def _parity(parity: Json) -> str:
    def figures(sample: Json) -> tuple[Any, ...]:
        if sample["mismatch"] and not sample["measure"]:
            return (sample["mismatch"], "", "", "", "")
        agreement = (
            "" if sample["agreement"] is None else f"{sample['measure']} {format_share(sample['agreement'])}"
        )
        agreement += (
            "" if sample["top5_agreement"] is None else f", top-5 {format_share(sample['top5_agreement'])}"
        )
        cosine = "" if sample["cosine"] is None else f"{sample['cosine']:.6f}"
        return (
            f"{sample['relative_error']:.1e}",
            f"{sample['max_abs_error']:.1e}",
            cosine,
            sample["non_finite"],
            agreement,
        )

    rows = [
        (output["name"], sample["name"], *figures(sample))
        for output in parity["outputs"]
        for sample in output["samples"]
    ]
    headers = ("Output", "Sample", "Relative error", "Absolute error", "Cosine", "Non-finite", "Agreement")
    return _table(f"Parity by sample ({parity['basis']})", headers, rows)


def _files(manifest: Json) -> list[tuple[str, str, str]]:
    weights = manifest["weights"]
    source = [(f"source: {weights['source']}", "", weights["sha256"])] if weights["sha256"] else []
    return [
        *((name, f"{file['bytes']:,}", file["sha256"]) for name, file in manifest["files"].items()),
        *source,
    ]


def _records(title: str, records: Sequence[Json], keys: Sequence[str]) -> str:
    return _table(
        title,
        [key.replace("_", " ").capitalize() for key in keys],
        [[record[key] for key in keys] for record in records],
    )


def _table(title: str, headers: Iterable[str], rows: Sequence[Sequence[Any]]) -> str:
    if not rows:
        return ""
    head = "".join(f"<th>{header}</th>" for header in headers)
    body = "\n".join(
        f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows[:_MAX_ROWS]
    )
    rest = f"<p>manifest.json lists {len(rows) - _MAX_ROWS:,} more.</p>" if len(rows) > _MAX_ROWS else ""
    return (
        f"<h2>{_text(title)}</h2><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>{rest}"
    )


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_value(member)}" for key, member in value.items() if member is not None)
    return (
        ", ".join(map(str, value))
        if isinstance(value, list)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _text(value: Any) -> str:
    return escape(printable(str(value)))
