"""`bench`: each model on each provider, and in its source framework."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from convert.bundle.reading import Bundle, BundledGraph
from convert.data.dataset import samples_for
from convert.data.input_shapes import static_inputs
from convert.data.integer_ranges import integer_ranges
from convert.data.padding import cycled
from convert.errors import BadInputError, ConvertError
from convert.graph.input_spec import BATCH
from convert.graph.precision import named_precision
from convert.graph.signature import inputs_of
from convert.graph.skeleton import read_skeleton
from convert.recipe.load import parse_options
from convert.recipe.option import Scope
from convert.recipe.types import Recipe, keys_within
from convert.results.bench import BenchResult, Timing
from convert.runtime.child_process import ChildResult
from convert.runtime.execution import time_model
from convert.runtime.providers import WITHOUT_GPU, Backend, choose_backend, refuse_contradiction, took_no_work
from convert.sources.timing import time_framework
from convert.system.arrays import Arrays
from convert.system.progress import Timeline


@dataclass(frozen=True)
class Effort:
    runs: int = 100
    warmup: int = 10
    seconds: float = 10.0

    def __post_init__(self) -> None:
        are_numbers = all(isinstance(each, Real) for each in vars(self).values())
        if not (
            are_numbers and 0 < self.runs <= 10**6 and 0 <= self.warmup <= 10**6 and 0 < self.seconds < 10**6
        ):
            raise BadInputError(
                "--runs and --seconds must be numbers above 0, --warmup 0 or more, and each under a million.",
                "Correct them.",
            )


@dataclass
class Bench:
    """Remembers the first model, with which the others are compared."""

    settings: Recipe
    backends: list[Backend]
    effort: Effort
    with_framework: bool
    first: BenchResult | None = None

    def measure(self, path: str, timeline: Timeline) -> list[BenchResult]:
        """One result for each graph."""
        if not (bundle := Bundle.at(Path(path))):
            return [self._measured(path, None, timeline)]
        graphs = bundle.graphs_at(Path(path))
        return [self._measured(str(it.model) if graphs[1:] else path, it, timeline) for it in graphs]

    def _measured(self, path: str, graph: BundledGraph | None, timeline: Timeline) -> BenchResult:
        file, bundle = (graph.model, graph.bundle) if graph else (Path(path), None)
        proto = read_skeleton(file).model
        inputs = static_inputs(inputs_of(proto), self.settings)
        feed = (
            graph.feeds[0]
            if graph
            else samples_for(self.settings, inputs, integer_ranges(proto.graph))[0].feed
        )
        if bundle and (sizes := bundle.manifest.sizes) and sizes.has_open_batch:
            feed = cycled(feed, sizes.inputs, {BATCH: self.settings.batch or 1})
        batch = next((spec.shape[0] for spec in inputs if len(spec.shape) > 1), 1)
        precision = named_precision(proto).name
        notes: list[str] = []
        timings = []
        for backend in self.backends:
            with timeline.stage(backend.name) as changes:
                answer = time_model(backend, file, feed, vars(self.effort), timeline.waiting)
                changes.append(path)
            timings.append(_timing(backend, answer, precision, batch))
        if precision != "fp32" and any(backend.name == "cpu" for backend in self.backends):
            notes.append(
                f"The CPU provider mostly computes in FP32, so its time says little of {precision.upper()}."
            )
        if any(backend.is_reference for backend in self.backends):
            notes.append(
                "MIGraphX's reference kernels are not made for speed: their time says nothing of a GPU."
            )
        if self.with_framework and bundle and bundle.manifest.generation:
            notes.append("The source framework was not timed, since it has no such graphs.")
        elif self.with_framework and bundle and bundle.manifest.exporter:
            try:
                timings += self._in_framework(bundle, feed, batch, timeline)
            except ConvertError as error:
                notes.append(f"The source framework was not timed: {error}")
        result = BenchResult(path, precision, batch, list(self._with_ratios(timings)), notes)
        self.first = self.first or result
        return result

    def _in_framework(self, bundle: Bundle, feed: Arrays, batch: int, timeline: Timeline) -> list[Timing]:
        # Trust in its code is not the manifest's to grant.
        own = {key: getattr(self.settings, key) for key in ("trust_code", "device", "provider_timeout")}
        recipe = dataclasses.replace(bundle.recipe(keys_within(Scope.MODEL)), **own)
        on_gpu = any(backend.providers for backend in self.backends)
        with timeline.stage("source") as changes:
            found = time_framework(
                recipe, bundle.manifest.exporter or "", feed, vars(self.effort), on_gpu=on_gpu
            )
            changes.append(recipe.source)
        return [_with_figures(Timing(each["name"], each["runtime"], "fp32"), each, batch) for each in found]

    def _with_ratios(self, timings: list[Timing]) -> Iterator[Timing]:
        speeds = {each.provider: each.throughput for each in timings if each.throughput}
        base = speeds.get("cpu") or next(iter(speeds.values()), None)
        firsts = {each.provider: each.throughput for each in self.first.timings} if self.first else speeds
        for timing in timings:
            speed, first = timing.throughput, firsts.get(timing.provider)
            yield dataclasses.replace(
                timing,
                speedup=speed / base if speed and base else None,
                against_first_model=speed / first if speed and first else None,
            )


def bench_backends(settings: Recipe, providers: Sequence[str]) -> list[Backend]:
    """Each provider alone. By default, every AMD provider that is installed, and the CPU."""
    names = [parse_options({"provider": name})["provider"] for name in providers or ["auto"]]
    on_cpu = dataclasses.replace(settings, provider="cpu", device=0, provider_options={}, require_gpu=False)
    if "auto" in names:
        found = choose_backend(settings).providers
        names = [each for name in names for each in ((*found, "cpu") if name == "auto" else [name])]
    if set(names) <= set(WITHOUT_GPU):
        refuse_contradiction(dataclasses.replace(settings, provider=names[0]))
    # Options are spelled for one provider: the first.
    plain = dataclasses.replace(settings, provider_options={})
    return [
        choose_backend(
            dataclasses.replace(on_cpu if name in WITHOUT_GPU else plain if at else settings, provider=name),
            described=True,
        )
        for at, name in enumerate(sorted(dict.fromkeys(names), key=lambda name: name in WITHOUT_GPU))
    ]


def _timing(backend: Backend, answer: ChildResult, precision: str, batch: int) -> Timing:
    timing = Timing(backend.name, backend.to_json(), precision)
    if backend.providers and answer.placement:
        used = answer.placement.providers
        timing = dataclasses.replace(
            timing, placement="cpu" if used <= {"cpu"} else "split" if "cpu" in used else "gpu"
        )
    if error := answer.error or took_no_work(backend, answer):
        return dataclasses.replace(timing, error=error)
    return _with_figures(timing, answer.facts, batch)


def _with_figures(timing: Timing, facts: Mapping[str, Any], batch: int) -> Timing:
    latencies = facts["latencies"]
    return dataclasses.replace(
        timing,
        compile_seconds=facts.get("load_seconds"),
        first_run_seconds=facts["first_seconds"],
        runs=len(latencies),
        median_ms=1e3 * float(np.median(latencies)),
        p95_ms=1e3 * float(np.percentile(latencies, 95)),
        throughput=batch * len(latencies) / sum(latencies),
    )
