"""`bench`: each model on each provider, and in its source framework."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convert import bundle
from convert.commands.model_file import Served, open_served
from convert.data.dataset import own_samples
from convert.data.index_limits import index_limits
from convert.errors import BadInputError, ConvertError
from convert.graph.input_spec import InputSpec
from convert.recipe.keys import parse_options
from convert.recipe.load import stored_recipe
from convert.recipe.types import Recipe
from convert.results.placement import SCHEMA
from convert.runtime.execution import time_model
from convert.runtime.providers import WITHOUT_GPU, Backend, choose_backend, refuse_contradiction, took_no_work
from convert.runtime.type_inference import uses_fp16
from convert.sources.timing import SOURCE_KEYS, time_framework
from convert.system.arrays import Arrays
from convert.system.progress import Timeline


@dataclass(frozen=True)
class Effort:
    runs: int = 100
    warmup: int = 10
    seconds: float = 10.0

    def __post_init__(self) -> None:
        if not (0 < self.runs <= 10**6 and 0 <= self.warmup <= 10**6 and 0 < self.seconds < 10**6):
            raise BadInputError(
                "--runs and --seconds must be above 0, --warmup 0 or more, and each under a million.",
                "Correct them.",
            )


@dataclass(frozen=True)
class Timing:
    """One model on one provider, or in its framework. With an `error`, it has no figures."""

    provider: str
    runtime: dict[str, Any]
    precision: str
    placement: str | None = None
    """On a GPU provider: `gpu`, `split` or `cpu`, as observed."""
    compile_seconds: float | None = None
    first_run_seconds: float | None = None
    runs: int = 0
    median_ms: float | None = None
    p95_ms: float | None = None
    throughput: float | None = None
    """Rows of the batch a second, over all timed runs."""
    speedup: float | None = None
    """Throughput, as a multiple of the same model's on the CPU provider; without that, on the first."""
    against_first_model: float | None = None
    """Throughput, as a multiple of the first model's on the same provider."""
    error: str | None = None


@dataclass(frozen=True)
class BenchResult:
    model: str
    precision: str
    batch: int
    timings: list[Timing]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(timing.error for timing in self.timings)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "passed": self.passed, "basis": "observed"} | dataclasses.asdict(self)


@dataclass
class Bench:
    """Remembers the first model, with which the others are compared."""

    settings: Recipe
    backends: list[Backend]
    effort: Effort
    with_framework: bool
    first: BenchResult | None = None

    def measure(self, path: str, timeline: Timeline) -> BenchResult:
        served = open_served(Path(path))
        inputs = served.inputs(self.settings)
        feed = served.stored.feeds[0] if served.stored else self._made_up(served, inputs)
        batch = next((spec.shape[0] for spec in inputs if len(spec.shape) > 1), 1)
        precision = "fp16" if uses_fp16(served.skeleton.model) else "fp32"
        notes: list[str] = []
        timings = [
            self._on_provider(path, served, feed, each, precision, batch, timeline) for each in self.backends
        ]
        if precision == "fp16" and any(backend.name == "cpu" for backend in self.backends):
            notes.append(
                "The CPU provider computes most of an FP16 model in FP32, so its time says little of FP16."
            )
        if any(backend.is_reference for backend in self.backends):
            notes.append(
                "MIGraphX's reference kernels are not made for speed: their time says nothing of a GPU."
            )
        if self.with_framework and served.stored and served.stored.manifest.get("exporter"):
            try:
                timings += self._in_framework(served.stored, feed, batch, timeline)
            except ConvertError as error:
                notes.append(f"The source framework was not timed: {error}")
        result = BenchResult(path, precision, batch, list(self._with_ratios(timings)), notes)
        self.first = self.first or result
        return result

    def _made_up(self, served: Served, inputs: Sequence[InputSpec]) -> Arrays:
        return own_samples(self.settings, inputs, index_limits(served.skeleton.model.graph))[0][0].feed

    def _on_provider(
        self,
        path: str,
        served: Served,
        feed: Arrays,
        backend: Backend,
        precision: str,
        batch: int,
        timeline: Timeline,
    ) -> Timing:
        with timeline.stage(backend.name) as changes:
            answer = time_model(backend, served.file, feed, vars(self.effort), timeline.waiting)
            changes.append(path)
        timing = Timing(backend.name, backend.to_json(), precision)
        if backend.providers and answer.placement:
            used = answer.placement.providers
            timing = dataclasses.replace(
                timing, placement="cpu" if used <= {"cpu"} else "split" if "cpu" in used else "gpu"
            )
        if error := answer.error or took_no_work(backend, answer):
            return dataclasses.replace(timing, error=error)
        return _with_figures(timing, answer.facts, batch)

    def _in_framework(
        self, stored: bundle.Bundle, feed: Arrays, batch: int, timeline: Timeline
    ) -> list[Timing]:
        with bundle.reading_manifest(stored.folder):
            recipe = stored_recipe(stored.manifest["recipe"], SOURCE_KEYS)
        recipe = dataclasses.replace(recipe, trust_code=self.settings.trust_code, device=self.settings.device)
        with timeline.stage("source") as changes:
            found = time_framework(
                recipe, feed, vars(self.effort), is_tensorflow=stored.manifest["exporter"] == "tf2onnx",
                on_gpu=any(backend.providers for backend in self.backends),
                seconds=self.settings.provider_timeout,
            )  # fmt: skip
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
