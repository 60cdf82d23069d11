"""The sentences that the terminal and the HTML report share."""

from collections import Counter

from convert.checks.serving import nodes_on_rocm, serving_of
from convert.checks.verdict import current_validations, hazard_of, padding_failures, preprocessing_failures
from convert.graph.input_spec import BATCH, Port, format_shape
from convert.report.accuracy import accuracy_sections
from convert.report.parity import CACHE_PORT, STEPS, counted, live_lines, parity_lines, parity_sections
from convert.report.section import Section
from convert.results.conversion import ValidationResult
from convert.results.deployment import WarmUp
from convert.results.generation import Generation
from convert.results.manifest import Manifest, Nms, Validation
from convert.results.parity import ELEMENTS, ParityResult
from convert.results.placement import AuditResult
from convert.results.serving import PreprocessingCheck
from convert.results.stages import ENOUGH_TO_HOLD_OUT, Fp16Record, Int8Record, Rewrites
from convert.system.units import format_bytes
from convert.targets.reasons import Hazard

RANDOM_WEIGHTS = "RANDOM: this tests only the conversion, and the model must not be deployed"
NOT_ON_A_GPU = "not run on an AMD GPU"
_MARKS = {True: "pass", False: "FAIL"}
_NODES_NAMED = 8
_PADDING_FIXES = {
    Hazard.PADDING_CHANGES_RESULTS: "Give the model a mask, feed it only the buckets' own sizes, or",
    Hazard.ROWS_LEAK: "A row's answer depends on the other rows. Keep the batch at 1, or",
}


def conversion_sections(manifest: Manifest) -> list[Section]:
    weights, graph = manifest.weights, manifest.graph
    model = f"{manifest.name}, {manifest.precision.upper()}, opset {graph.opset}, IR {graph.ir_version}"
    return [
        Section("Model", None, [model, f"{_ports(graph.inputs)} → {_ports(graph.outputs)}"]),
        *_graphs(manifest),
        Section("Weights", None, [RANDOM_WEIGHTS if weights.random else weights.source.partition("@")[0]]),
        *preprocessing_sections(manifest),
        *padding_sections(manifest),
        *_generation(manifest.generation),
        *_layout(graph.layout_transposes, is_nchw=bool(manifest.recipe.get("nchw"))),
        *_suppression(manifest.nms),
        *_rewrites(graph.rewrites),
        placement_section(manifest.audit, gated=manifest.is_placement_gated),
        *parity_sections(manifest.parity),
        *(
            it
            for each in manifest.graphs
            if each.parity is not manifest.parity
            for it in _further(each.parity)
        ),
        *map(_validation, current_validations(manifest)),
        *accuracy_sections(manifest.accuracy),
        *_search(graph.half),
        *_int8(graph.int8),
        _serve(manifest),
        Section("Size", None, [_size(manifest)]),
        *_notes([*manifest.notes, *manifest.parity.notes]),
    ]


def validation_sections(result: ValidationResult) -> list[Section]:
    weights = [Section("Weights", None, [RANDOM_WEIGHTS])] if result.random_weights else []
    lines = [*result.earlier_failures, "A replay cannot undo that. The bundle's report.html has the fix."]
    earlier = [Section("Bundle", False, lines)] if result.earlier_failures else []
    each = [f"{_MARKS[it.passed]}  {name}: {_worst_error(it)}" for name, it in result.graphs.items()]
    earlier += (
        [Section("Graphs", None, ["the worst, which the figures below are of, comes first", *each])]
        if each
        else []
    )
    return [
        *weights,
        *earlier,
        *parity_sections(result.parity),
        *_warm_up(result.warm_up),
        *_notes(result.parity.notes),
    ]


def _serve(manifest: Manifest) -> Section:
    lines = [
        f"with the providers {', '.join((serving := manifest.serving or serving_of(manifest)).providers)}"
    ]
    if (count := nodes_on_rocm(manifest)) and serving.providers[2:]:
        lines.append(
            f"{count:,} of its nodes run on the ROCm provider, and without that one in the list on the CPU"
        )
    return Section("Serve", None, lines)


def _warm_up(warm_up: WarmUp | None) -> list[Section]:
    if not warm_up:
        return []
    line = f"no new program in {warm_up.folder}; the model loads in {warm_up.cached_seconds:.2f} s"
    if warm_up.saved_seconds is not None:
        line = (
            f"compiled into {warm_up.folder}; the model loads in {warm_up.cached_seconds:.2f} s and not "
            f"{warm_up.first_seconds:.2f} s, which saves {warm_up.saved_seconds:.2f} s at each start"
        )
    return [Section("Warm-up", None, [line])]


def _graphs(manifest: Manifest) -> list[Section]:
    lines = [
        f"{_MARKS[it.parity.passed and it.audit.passed]}  {it.name}: {it.audit.outcome} (predicted), "
        f"{_worst_error(it.parity)}"
        for it in manifest.worst_first
    ]
    opening = (
        f"{len(lines)}, each of them checked; the worst comes first, and the worst results are shown below"
    )
    return [Section("Graphs", None, [opening, *lines])] if lines[1:] else []


def _worst_error(parity: ParityResult) -> str:
    errors = [it.relative_error for run in parity.runs for it in run.outputs if it.measure != ELEMENTS]
    return f"error {max(errors):.1e}" if errors else "no figures"


def _further(parity: ParityResult) -> list[Section]:
    """Of a graph that is not the worst: the check that only this one has."""
    return [it for it in parity_sections(parity) if it.title == STEPS]


def _generation(rules: Generation | None) -> list[Section]:
    if not rules:
        return []
    line = f"greedy, with a cache of {rules.cache_length:,} tokens; there is no sampling and no beam search"
    return [Section("Generation", None, [line])]


def padding_sections(manifest: Manifest) -> list[Section]:
    if not (checks := manifest.sizes.checks if manifest.sizes else []):
        return []
    lines = []
    for check in sorted(checks, key=lambda each: (not each.changes, -each.error)):
        what = f"{check.axis} {check.real} {'within' if check.axis == BATCH else 'padded to'} {check.padded}"
        if check.real is None:
            lines.append(
                f"{check.axis} {check.padded}: the source takes no smaller size, so nor does the bundle"
            )
        else:
            lines += [
                f"{what}: {it}"
                for it in check.changes or [f"error {check.error:.1e} (limit {check.limit:g})"]
            ]
    failures = padding_failures(manifest, manifest.recipe.get("allow_warnings") or ())
    lines += [
        f"{_PADDING_FIXES[code]} accept it with --allow-warning {code}."
        for code in dict.fromkeys(map(hazard_of, failures))
    ]
    passed = not any(each.changes for each in checks)
    lines += ["This does not fail the bundle, because of --allow-warning."] * (not passed and not failures)
    return [Section("Padding", passed, ["the source with padding, against itself without", *lines])]


def preprocessing_sections(manifest: Manifest) -> list[Section]:
    failures, sections = preprocessing_failures(manifest, manifest.recipe.get("allow_warnings") or ()), []
    for check in manifest.preprocessing:
        lines = [check.steps, _comparison(check), *check.notes]
        if check.padding_error is not None and not check.notes:
            lines.append(f"padding moves the outputs by {check.padding_error:.1e} of their scale")
        if check in failures:
            own = "Set the steps with --preprocess KEY=VALUE" if check.kind == "picture" else "Feed it arrays"
            lines.append(
                f"{own}, or accept the difference with --allow-warning {Hazard.PREPROCESSING_DIFFERS}."
            )
        elif not check.passed:
            lines.append("This does not fail the bundle, because of --allow-warning.")
        is_judged = check.basis == "library" or not check.passed
        sections.append(Section(f"{check.kind.capitalize()}s", check.passed if is_judged else None, lines))
    return sections


def _comparison(check: PreprocessingCheck) -> str:
    origin = {"library": "", "stated": "as stated; ", "assumed": "assumed; "}[check.basis]
    if check.error is None or check.limit is None:
        return f"{origin}not compared with {check.library or 'a library'}"
    figure = {
        "picture": f"{check.error:.2f} levels of 255 apart (limit {check.limit:g})",
        "text": f"other tokens for {check.error:.0%} of the texts" if check.error else "the same tokens",
        "sound": f"error {check.error:.1e} (limit {check.limit:g})",
    }[check.kind]
    verb = "differs from" if check.error > check.limit else "checked against"
    return f"{origin}{verb} {check.library}: {figure}"


def _validation(entry: Validation) -> Section:
    parity = entry.parity
    shown = next((run for run in parity.runs if run.failures), parity)
    advice = [parity.diagnosis.fix] if parity.diagnosis else []
    return Section(
        "Validation",
        entry.passed,
        [
            f"{entry.time}, of its worst graph, {entry.graph}" if entry.graph else entry.time,
            *parity_lines(shown),
            *advice,
        ],
    )


def _layout(count: int | None, *, is_nchw: bool) -> list[Section]:
    if count is None or not (count or is_nchw):
        return []
    hint = "" if is_nchw else "; --nchw removes those at the inputs"
    return [Section("Layout", None, [f"Transposes left between NHWC and NCHW: {count}{hint}"])]


def _suppression(nms: Nms | None) -> list[Section]:
    if not nms:
        return []
    line = (
        f"not in the graph; the host keeps scores over {nms['score_threshold']:g}, suppresses at IoU "
        f"{nms['iou_threshold']:g} and keeps {nms['max_detections']} (see nms in the manifest)"
    )
    return [Section("NMS", None, [line])]


def _rewrites(rewrites: Rewrites | None) -> list[Section]:
    if not rewrites:
        return []
    lines = [f"{rewrites.basis} outcome: {rewrites.before.outcome} → {rewrites.after.outcome}"]
    for op, count in Counter(node.op for node in rewrites.nodes).most_common():
        nodes = [node for node in rewrites.nodes if node.op == op]
        new, before = sum(node.new_nodes for node in nodes), sum(node.bytes_written_before for node in nodes)
        after = sum(node.bytes_written_after for node in nodes)
        line = f"{count:,} × {op} → {new:,} nodes"
        if after > before:
            largest = format_bytes(max(node.largest_tensor_bytes for node in nodes))
            line += f", which write {format_bytes(after)} in place of {format_bytes(before)} unless fused"
            line += f"; the largest tensor is {largest}"
        lines.append(line)
    return [Section("Rewrites", None, lines)]


def placement_section(audit: AuditResult, *, gated: bool) -> Section:
    lines = [
        audit.summary,
        *(
            live_lines(audit, audit.live)
            if audit.live
            else [f"predicted for {audit.target}; its rules are {audit.evidence}"]
        ),
        *audit.failures,
    ]
    lines += [
        f"{warning.code}: {warning.detail}" for warning in audit.warnings if not warning.changes_results
    ][:3]
    if not gated and not audit.passed:
        lines.append("This does not fail the bundle, because of --no-placement-gate.")
    return Section("Placement", audit.passed, lines)


def _search(fp16: Fp16Record | None) -> list[Section]:
    if not fp16 or all(node.reason != "search" for node in fp16.kept):
        return []
    line = f"fitted to all samples; give {ENOUGH_TO_HOLD_OUT} or more to see the error on others"
    if held := fp16.held_out:
        line = f"error {held.error:.1e} on {counted(len(held.samples), 'sample')} that it did not fit"
    return [Section("Search", None, [line])]


def _int8(record: Int8Record | None) -> list[Section]:
    if not record:
        return []
    lines = [
        f"{record.layers:,} layers, calibrated on {counted(record.calibration_samples, 'sample')}; "
        "parity is checked on others"
    ]
    if names := [each.node for each in record.kept if each.reason == "search"]:
        more = f", and {len(names) - _NODES_NAMED:,} more" if names[_NODES_NAMED:] else ""
        lines.append(f"back in float, the most harmful first: {', '.join(names[:_NODES_NAMED])}{more}")
    return [Section("INT8", None, [*lines, "No speed has been measured: run convert bench on the GPU."])]


def _size(manifest: Manifest) -> str:
    size = manifest.graph.size
    text = format_bytes(size.bytes)
    if manifest.graphs[1:]:
        text = f"{format_bytes(manifest.model_bytes)} for all graphs; {manifest.graph.name} alone is {text}"
    if manifest.graph.half or manifest.graph.int8:
        text += f", {size.bytes / size.fp32_bytes:.0%} of FP32's {format_bytes(size.fp32_bytes)}"
        if reasons := Counter(node.reason for node in manifest.graph.kept):
            text += f"; nodes kept in FP32: {', '.join(f'{n} {code}' for code, n in reasons.most_common())}"
    return text


def _ports(ports: list[Port]) -> str:
    listed = [f"{it.name} {'?' if it.shape is None else format_shape(it.shape)} {it.dtype}" for it in ports]
    own = [text for text in listed if not CACHE_PORT.match(text)]
    return ", ".join([*own, *[f"{len(listed) - len(own)} tensors of the cache"] * (own != listed)])


def _notes(notes: list[str]) -> list[Section]:
    return [Section("Note", None, [note]) for note in notes]
