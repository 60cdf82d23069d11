"""The page, from the verdict down to the details."""

from pathlib import Path
from typing import Any

from convert.checks.serving import serving_of, unproved
from convert.checks.verdict import current_validations, failed_checks, has_run_on_a_gpu, parity_runs
from convert.report.html.blocks import Html, records_table, table
from convert.report.html.graph_map import graph_map
from convert.report.html.range_plot import range_plot
from convert.report.markup import as_html
from convert.report.parity import basis_of
from convert.report.section import Section
from convert.report.summary import NOT_ON_A_GPU, conversion_sections
from convert.results.manifest import Manifest
from convert.results.parity import ParityResult, SampleParity
from convert.system.progress import StageRecord
from convert.system.units import format_share

_STYLE = Path(__file__).with_name("style.css")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MARKS = {True: '<td class="pass">pass</td>', False: '<td class="fail">fail</td>', None: "<td></td>"}
_OF_THE_VERDICT = ("Graphs", "Cause", "Fix", "Classes", "Changed", "Skipped")
_PLACES = {
    **dict.fromkeys(("Model", "Pictures", "Texts", "Sounds"), "inputs"),
    **dict.fromkeys(("Serve", "Generation", "NMS"), "serve"),
}
_REWRITE_KEYS = ("node", "op", "reason", "rule", "new_nodes", "placement_before", "placement_after")


def render_html(manifest: Manifest) -> str:
    graph, random = manifest.graph, " (random weights)" if manifest.weights.random else ""
    title = as_html(f"{manifest.name} {manifest.precision.upper()}{random}")
    failed = " and ".join(failed_checks(manifest))
    verdict = f'<span class="fail">failed {failed}</span>' if failed else '<span class="pass">passed</span>'
    verdict += "" if has_run_on_a_gpu(parity_runs(manifest)) else f", {NOT_ON_A_GPU}"
    causes = [{"number": number, **vars(cause)} for number, cause in enumerate(graph.audit.causes, 1)]
    rewritten = graph.rewrites.nodes if graph.rewrites else []
    kept, peaks = graph.kept, graph.fp16.peaks if graph.fp16 else []
    settings = [(key, _value(value)) for key, value in manifest.recipe.items() if value not in (None, [], {})]
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE.read_text()}</style></head><body><h1>{title}: {verdict}</h1>",
        *_opening(manifest),
        graph_map(graph.audit, graph.edges.reads),
        records_table("Root causes", causes, ("number", "op", "count", "reason", "detail", "fix")),
        records_table("Warnings", list(map(vars, graph.audit.warnings)), ("code", "node", "detail", "fix")),
        records_table("Rewritten nodes", list(map(vars, rewritten)), _REWRITE_KEYS),
        range_plot(peaks),
        records_table("Nodes kept in FP32", list(map(vars, kept)), ("node", "op", "reason", "detail")),
        *(
            _parity(f"Parity of {each.name}" if each.name else "Parity", run, folded=each is not graph)
            for each in manifest.worst_first
            for run in each.parity.runs
        ),
        *(_parity(f"Validation of {entry.time}", entry.parity) for entry in current_validations(manifest)),
        table("Recipe", ("Key", "Value"), settings, folded=True),
        table("Files", ("File", "Bytes", "SHA-256"), _files(manifest), folded=True),
        table("Versions", ("Package", "Version"), list(manifest.versions.items()), folded=True),
        _stages(manifest.stages),
        "</body></html>",
    ]
    return "\n".join(filter(None, parts)) + "\n"


def _opening(manifest: Manifest) -> list[str]:
    """What it takes to decide on a deployment, and to carry it out."""
    placed: dict[str, list[Section]] = {}
    for section in conversion_sections(manifest):
        is_verdict = section.passed is not None or section.title in _OF_THE_VERDICT
        placed.setdefault(_PLACES.get(section.title, "verdict" if is_verdict else "making"), []).append(
            section
        )
    tables = {
        key: f'<table class="summary">{"".join(map(_section, each))}</table>' for key, each in placed.items()
    }
    example = "\n".join(map(as_html, (manifest.serving or serving_of(manifest)).example.splitlines()))
    return [
        tables["verdict"],
        f"<h2>Still unproved</h2><ul>{''.join(f'<li>{as_html(it)}</li>' for it in unproved(manifest))}</ul>",
        f"<h2>Inputs and preprocessing</h2>{tables['inputs']}",
        f"<h2>How to serve</h2>{tables['serve']}<pre>{example}</pre>",
        f"<h2>How it was made</h2>{tables['making']}",
    ]


def _section(section: Section) -> str:
    lines = "<br>".join(map(as_html, section.lines))
    return f"<tr><th>{section.title}</th>{_MARKS[section.passed]}<td>{lines}</td></tr>"


def _stages(stages: list[StageRecord]) -> str:
    longest = max((stage.seconds or 0 for stage in stages), default=0) or 1
    rows = [
        (
            stage.name,
            f"{stage.seconds or 0:.2f}" + " (cached)" * stage.cached,
            Html(f'<td class="bar"><span style="width: {(stage.seconds or 0) / longest:.0%}"></span></td>'),
            "; ".join(stage.changes),
        )
        for stage in stages
    ]
    return table("Stages", ("Stage", "Seconds", "", "Changes"), rows)


def _parity(title: str, parity: ParityResult, *, folded: bool = False) -> str:
    def figures(sample: SampleParity) -> tuple[Any, ...]:
        if sample.mismatch and not sample.measure:
            return (sample.mismatch, "", "", "", "")
        agreement = "" if sample.agreement is None else f"{sample.measure} {format_share(sample.agreement)}"
        agreement += "" if sample.top5_agreement is None else f", top-5 {format_share(sample.top5_agreement)}"
        cosine = "" if sample.cosine is None else f"{sample.cosine:.6f}"
        return (
            f"{sample.relative_error:.1e}",
            f"{sample.max_abs_error:.1e}",
            cosine,
            sample.non_finite,
            agreement,
        )

    rows = [
        (output.name, sample.name, *figures(sample)) for output in parity.outputs for sample in output.samples
    ]
    headers = ("Output", "Sample", "Relative error", "Absolute error", "Cosine", "Non-finite", "Agreement")
    return table(f"{title}, by sample ({basis_of(parity)})", headers, rows, folded=folded)


def _files(manifest: Manifest) -> list[tuple[str, str, str]]:
    weights = manifest.weights
    source = [(f"source: {weights.source}", "", weights.sha256)] if weights.sha256 else []
    return [
        *((name, f"{file.bytes:,}", file.sha256) for name, file in manifest.files.items()),
        *source,
    ]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_value(member)}" for key, member in value.items() if member is not None)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
