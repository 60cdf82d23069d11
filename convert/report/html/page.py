"""The page, from the verdict down to the details."""

from pathlib import Path
from typing import Any

from convert.report.html.blocks import Html, records_table, table
from convert.report.html.graph_map import graph_map
from convert.report.html.range_plot import range_plot
from convert.report.markup import as_html
from convert.report.summary import (
    NOT_ON_A_GPU,
    Json,
    Section,
    basis_of,
    conversion_sections,
    failed_checks,
    has_run_on_a_gpu,
    standing_validations,
)
from convert.report.units import format_share

_STYLE = Path(__file__).with_name("style.css")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MARKS = {True: '<td class="pass">pass</td>', False: '<td class="fail">fail</td>', None: "<td></td>"}
_REWRITE_KEYS = ("node", "op", "reason", "rule", "new_nodes", "placement_before", "placement_after")


def render_html(manifest: Json) -> str:
    random = " (random weights)" if manifest["weights"]["random"] else ""
    title = as_html(f"{manifest['name']} {manifest['precision'].upper()}{random}")
    failed = failed_checks(manifest)
    verdict = f'<span class="fail">failed {failed}</span>' if failed else '<span class="pass">passed</span>'
    verdict += "" if has_run_on_a_gpu(manifest) else f", {NOT_ON_A_GPU}"
    audit, fp16 = manifest["audit"], manifest["fp16"] or {}
    later = standing_validations(manifest.get("validations", []))
    causes = [{"number": number, **cause} for number, cause in enumerate(audit["causes"], 1)]
    settings = [
        (key, _value(value)) for key, value in manifest["recipe"].items() if value not in (None, [], {})
    ]
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE.read_text()}</style></head><body><h1>{title}: {verdict}</h1>",
        f'<table class="summary">{"".join(map(_section, conversion_sections(manifest)))}</table>',
        graph_map(audit, manifest.get("graph", {}).get("reads")),
        records_table("Root causes", causes, ("number", "op", "count", "reason", "detail", "fix")),
        records_table("Warnings", audit["warnings"], ("code", "node", "detail", "fix")),
        records_table("Rewritten nodes", (manifest["rewrites"] or {}).get("nodes", []), _REWRITE_KEYS),
        range_plot(fp16.get("peaks", [])),
        records_table("Nodes kept in FP32", fp16.get("kept", []), ("node", "op", "reason", "detail")),
        *(_parity("Parity", run) for run in (manifest["parity"], manifest["parity"]["on_cpu"]) if run),
        *(_parity(f"Validation of {entry['time']}", entry["parity"]) for entry in later),
        _stages(manifest["stages"]),
        table("Recipe", ("Key", "Value"), settings, folded=True),
        table("Files", ("File", "Bytes", "SHA-256"), _files(manifest), folded=True),
        table("Versions", ("Package", "Version"), list(manifest["versions"].items()), folded=True),
        "</body></html>",
    ]
    return "\n".join(filter(None, parts)) + "\n"


def _section(section: Section) -> str:
    lines = "<br>".join(map(as_html, section.lines))
    return f"<tr><th>{section.title}</th>{_MARKS[section.passed]}<td>{lines}</td></tr>"


def _stages(stages: list[Json]) -> str:
    longest = max((stage["seconds"] for stage in stages), default=0) or 1
    rows = [
        (
            stage["name"],
            f"{stage['seconds']:.2f}" + " (cached)" * stage.get("cached", False),
            Html(f'<td class="bar"><span style="width: {stage["seconds"] / longest:.0%}"></span></td>'),
            "; ".join(stage["changes"]),
        )
        for stage in stages
    ]
    return table("Stages", ("Stage", "Seconds", "", "Changes"), rows)


def _parity(title: str, parity: Json) -> str:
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
    return table(f"{title}, by sample ({basis_of(parity)})", headers, rows)


def _files(manifest: Json) -> list[tuple[str, str, str]]:
    weights = manifest["weights"]
    source = [(f"source: {weights['source']}", "", weights["sha256"])] if weights["sha256"] else []
    return [
        *((name, f"{file['bytes']:,}", file["sha256"]) for name, file in manifest["files"].items()),
        *source,
    ]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_value(member)}" for key, member in value.items() if member is not None)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
