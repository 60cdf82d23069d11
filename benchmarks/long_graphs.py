"""The time of `optimize --fp16` on 20,000 nodes, against 2,000: python benchmarks/long_graphs.py"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from memory import cost_of
from onnx import helper, numpy_helper

LIMIT, WIDTH = 12, 16


def chain(nodes: int, file: Path) -> Path:
    """Of MatMul, Tanh, Mul and Add. Each block adds the input again, so that signal and error stay level."""
    rng, body, weights = np.random.default_rng(0), [], []
    for at in range(nodes // 4):
        for name, values in (
            (f"w{at}", rng.normal(size=(WIDTH, WIDTH)) / 4),
            (f"s{at}", rng.uniform(0.3, 0.7, WIDTH)),
        ):
            weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        body += [
            helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"product{at}"]),
            helper.make_node("Tanh", [f"product{at}"], [f"active{at}"]),
            helper.make_node("Mul", [f"active{at}", f"s{at}"], [f"step{at}"]),
            helper.make_node("Add", [f"step{at}", "x0"], [f"x{at + 1}"]),
        ]
    first, last = ([helper.make_tensor_value_info(f"x{at}", 1, [1, WIDTH])] for at in (0, nodes // 4))
    graph = helper.make_graph(body, "chain", first, last, weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), file)
    return file


def seconds(nodes: int, folder: Path) -> float:
    command = [sys.executable, "-m", "convert", "optimize", chain(nodes, folder / "chain.onnx"), "--fp16"]
    return cost_of([*command, "--no-cache", "-o", folder / "bundle"]).seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        short, long = (seconds(nodes, Path(temporary)) for nodes in (2_000, 20_000))
    print(f"2,000 nodes {short:.1f} s, 20,000 nodes {long:.1f} s, ratio {long / short:.1f} (limit {LIMIT})")
    sys.exit(long / short > LIMIT)
