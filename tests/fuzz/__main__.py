"""A differential fuzzer against the real MIGraphX. See docs/fuzzing.md."""

import argparse
import functools
import os
import secrets
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import convert  # noqa: F401  (first: it turns ONNX Runtime's telemetry off)
from tests.amd.real_migraphx import computing_python
from tests.fuzz.campaign import FAMILIES, Campaign, exported, judged, start_worker
from tests.fuzz.cases import BY_NAME
from tests.fuzz.judge import FAILURES, SOUND


def link(text):
    names = list(BY_NAME) if text == "any" else text.split(",")
    if unknown := [name for name in names if name not in BY_NAME]:
        raise argparse.ArgumentTypeError(f"{unknown[0]} is none of the operators: {', '.join(BY_NAME)}")
    return names


def arguments():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, help="ONNX files to judge, each with its inputs in a .npz beside it")
    add("--graphs", type=int, default=0, help="the number of random graphs")
    add("--torch", type=int, default=0, help="the number of networks of PyTorch layers")
    add("--keras", type=int, default=0, help="the number of networks of Keras layers")
    add("--seed", type=int, default=secrets.randbelow(10**9), help="the first seed; by default, a fresh one")
    add(
        "--hard",
        nargs="*",
        metavar="OPERATOR",
        help=f"draw long, thin graphs with joins, of any or of: {', '.join(BY_NAME)}",
    )
    add(
        "--chain",
        nargs="+",
        type=link,
        metavar="OPERATORS",
        help="draw these operators in this order; each is a name, several with commas between, or any",
    )
    for name, (_, graphs) in FAMILIES.items():
        add(f"--{name}", dest="family", action="store_const", const=name, help=f"draw {graphs}")
    add("--audit", action="store_true", help="judge convert audit, in place of convert optimize")
    add("--cost", action="store_true", help="apply the rewrites for cost, which skip such small graphs")
    add("--no-shrink", action="store_true", help="keep each failure as it was found")
    add("--verbose", action="store_true", help="list every case that is not sound, not only the failures")
    add("--jobs", type=int, default=os.cpu_count())
    add(
        "--output",
        type=Path,
        default=Path("artifacts/fuzz"),
        help="the folder for the cases that are not sound",
    )
    return parser.parse_args()


def main():
    given, counts = arguments(), Counter()
    os.environ["OMP_NUM_THREADS"] = "1"
    computing_python()
    given.output.mkdir(parents=True, exist_ok=True)
    modes = {name: vars(given)[name] for name in ("audit", "hard", "cost", "chain", "family")}
    campaign = Campaign(given.output, shrink=not given.no_shrink, **modes)
    judge = functools.partial(judged, campaign)
    print(f"The first seed is {given.seed}.", flush=True)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(given.jobs, None, start_worker) as pool:
        sources = [*given.files, *range(given.seed, given.seed + given.graphs)]
        batches = [pool.map(judge, sources)]
        for framework in ("torch", "keras"):
            batches.append(pool.map(judge, exported(framework, folder, given.seed, vars(given)[framework])))
        for name, verdict, operators in (result for batch in batches for result in batch):
            counts[verdict.kind] += 1
            if verdict.kind in FAILURES or (given.verbose and verdict.kind != SOUND):
                print(f"{verdict.kind}: {name} [{' '.join(operators)}] {verdict.detail}", flush=True)
    print(f"{counts.total()} cases: {', '.join(f'{count} {kind}' for kind, count in counts.most_common())}")
    return any(kind in counts for kind in FAILURES) or not counts[SOUND]


if __name__ == "__main__":
    sys.exit(main())
