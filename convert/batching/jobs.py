"""From sources, precisions and batch sizes to jobs, each with a folder of its own."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.errors import BadInputError, ConvertError
from convert.pipeline.plan import stated_folder
from convert.recipe.load import find_recipe, named_recipes, settings_from, with_options
from convert.recipe.source_spec import ONNX_FILE, SAVED_MODEL, parse_source
from convert.recipe.types import Recipe
from convert.targets.registry import get_target

MOST_JOBS = 10_000


@dataclass(frozen=True, eq=False)
class Job:
    source: str
    """As given."""
    recipe: Recipe
    problem: ConvertError | None = None
    """Why it cannot start."""

    @property
    def folder(self) -> Path:
        return stated_folder(self.recipe)

    @property
    def name(self) -> str:
        return self.source if self.problem else self.folder.name

    @property
    def is_onnx(self) -> bool:
        return self.recipe.source_spec.kind is ONNX_FILE

    @property
    def export(self) -> tuple[str, int | None]:
        """Equal for jobs that can share one export through the cache."""
        return self.source, self.recipe.batch


def expand(
    sources: Sequence[str], precisions: Sequence[str], batches: Sequence[int], options: Mapping[str, Any]
) -> list[Job]:
    """A bad option stops the batch; a bad recipe is one job's problem."""
    sources = list(dict.fromkeys(each for source in sources for each in _members(source)))
    if not sources:
        raise BadInputError("A batch needs a source.", "Name recipes or models.")
    if len(sources) * max(len(precisions), 1) * max(len(batches), 1) > MOST_JOBS:
        raise BadInputError(f"A batch has at most {MOST_JOBS:,} jobs.", "Split it into several.")
    sizes: list[dict[str, Any]] = [{"batch": size} for size in batches] or [{}]
    kinds: list[dict[str, Any]] = [{"precision": precision} for precision in precisions] or [{}]
    variants = [{**options, "output": None, **size, **kind} for size in sizes for kind in kinds]
    for variant in variants:
        if (target := settings_from(variant).target) != "auto":
            get_target(target)
    parent = settings_from({"output": options.get("output")}).output
    return _distinct([job for source in sources for job in _jobs_of(source, variants, parent)])


def shard_of(jobs: Sequence[Job], shard: str | None) -> list[Job]:
    """Blocks of the jobs by name, whatever the order of the sources. A model's jobs tend to stay together."""
    if shard is None:
        return list(jobs)
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(shard))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise BadInputError(f"Bad value {shard!r} for --shard.", "Write I/N with I from 1 to N, such as 1/4.")
    by_name = sorted(range(len(jobs)), key=lambda at: (jobs[at].name, str(jobs[at].folder)))
    mine = (at for rank, at in enumerate(by_name) if rank * int(found[2]) // len(jobs) == int(found[1]) - 1)
    return [jobs[at] for at in sorted(mine)]


def _members(source: str) -> list[str]:
    """A folder of recipes stands for them all."""
    folder = Path(source).expanduser()
    if not source or source in named_recipes() or parse_source(source).kind is SAVED_MODEL:
        return [source]
    return sorted(str(path) for path in folder.glob("[!.]*.[tT][oO][mM][lL]")) or [source]


def _jobs_of(source: str, variants: Sequence[Mapping[str, Any]], parent: Path | None) -> Iterator[Job]:
    for variant in variants:
        try:
            recipe = with_options(find_recipe(source), variant)
        except ConvertError as error:
            yield Job(source, Recipe(source=source), error)
            continue
        if parent or variants[1:]:  # a recipe's own folder holds one bundle
            recipe = dataclasses.replace(recipe, output=None)
        folder = stated_folder(recipe)
        yield Job(source, dataclasses.replace(recipe, output=parent / folder.name if parent else folder))


def _distinct(jobs: Sequence[Job]) -> list[Job]:
    kept: dict[Any, Job] = {}
    for job in jobs:
        first = kept.setdefault((job.source, str(job.problem)) if job.problem else job.folder.resolve(), job)
        if first.recipe != job.recipe:
            raise BadInputError(
                f"{first.source} and {job.source} would both be written to {job.folder}.",
                "Rename one of them, or give it a recipe that states another name.",
            )
    return list(kept.values())
