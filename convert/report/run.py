"""The results of `run` in a terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from convert.graph.input_spec import format_shape
from convert.report.summary import RANDOM_WEIGHTS
from convert.report.terminal import printable
from convert.results.run import FileResult, RunResult

_MOST_LISTED = 20
_LONGEST_TITLE = 70


def print_run(result: RunResult, console: Console) -> None:
    for file in result.results:
        console.print(Text(printable(_title(file)), "bold"), soft_wrap=True)
        for line in _lines(file):
            console.print(f"  {printable(line)}", soft_wrap=True)
    weights = [f"The weights are {RANDOM_WEIGHTS}."] if result.random_weights else []
    elsewhere = "" if result.provider in ("migraphx", "rocm") else ", not on an AMD GPU"
    for note in (*weights, *result.notes, f"Ran on the {result.provider} provider{elsewhere}."):
        console.print(Text(printable(note), "dim"), soft_wrap=True)


def _title(file: FileResult) -> str:
    if isinstance(file.input, Path):
        return str(file.input)
    texts = filter(None, (file.input, file.pair))
    return " | ".join(text[:_LONGEST_TITLE] + "…" * (len(text) > _LONGEST_TITLE) for text in texts)


def _answer(file: FileResult) -> Iterator[str]:
    if file.text is not None:
        yield ("" if file.score is None else f"{file.score:6.1%}  ") + (file.text or "no words")
    elif file.score is not None:
        yield f"score {file.score:.4f}"
    elif file.embedding is not None:
        first = ", ".join(f"{each:.4f}" for each in file.embedding[:4])
        yield f"an embedding of {len(file.embedding):,} numbers: {first}, …; --json lists all"
    elif file.entities is not None:
        yield from [f"{it.score:6.1%}  {it.label}  {it.text}" for it in file.entities] or ["no entities"]
    else:
        yield from _found(file)


def _lines(file: FileResult) -> Iterator[str]:
    yield from _answer(file)
    yield from file.notes
    if file.non_finite:
        yield f"FAILED: {file.non_finite:,} values are not finite"
    if file.written:
        yield f"→ {file.written}"


def _found(file: FileResult) -> Iterator[str]:
    found = [*file.classes, *(file.boxes or []), *file.regions]
    shown = found if file.classes else found[:_MOST_LISTED]
    for each in shown:
        place = f" at {', '.join(f'{side:.0f}' for side in each.box)}" if each.box else ""
        yield f"{each.score:6.1%}  {each.label}{place}"
    if len(shown) < len(found):
        yield f"… and {len(found) - len(shown):,} more; --json lists all"
    if file.boxes == []:
        yield "nothing found; try a lower --threshold"
    elif not found:
        for name, array in file.outputs.items():
            yield f"{name} {format_shape(array.shape)} {array.dtype.name}"
