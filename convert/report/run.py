"""The results of `run` in a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from convert.graph.input_spec import format_shape
from convert.report.summary import RANDOM_WEIGHTS, Json
from convert.report.terminal import printable

_MOST_LISTED = 20


def print_run(result: Json, console: Console) -> None:
    for answer in result["results"]:
        console.print(Text(printable(answer["input"]), "bold"), soft_wrap=True)
        for line in _lines(answer):
            console.print(f"  {printable(line)}", soft_wrap=True)
    weights = [f"The weights are {RANDOM_WEIGHTS}."] if result["random_weights"] else []
    elsewhere = "" if result["provider"] in ("migraphx", "rocm") else ", not on an AMD GPU"
    for note in (*weights, *result["notes"], f"Ran on the {result['provider']} provider{elsewhere}."):
        console.print(Text(printable(note), "dim"), soft_wrap=True)


def _lines(answer: Json) -> Iterator[str]:
    found = [*answer["classes"], *(answer["boxes"] or []), *answer["regions"]]
    shown = found if answer["classes"] else found[:_MOST_LISTED]
    for each in shown:
        place = f" at {', '.join(f'{side:.0f}' for side in each['box'])}" if each["box"] else ""
        yield f"{each['score']:6.1%}  {each['label']}{place}"
    if len(shown) < len(found):
        yield f"… and {len(found) - len(shown):,} more; --json lists all"
    if answer["boxes"] == []:
        yield "nothing found; try a lower --threshold"
    elif not found:
        for name, array in answer["outputs"].items():
            yield f"{name} {format_shape(tuple(array['shape']))} {array['dtype']}"
    if answer["non_finite"]:
        yield f"FAILED: {answer['non_finite']:,} values are not finite"
    if answer["written"]:
        yield f"→ {answer['written']}"
