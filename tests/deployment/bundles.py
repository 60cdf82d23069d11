"""A bundle of each kind that gets a configuration of its own."""

from pathlib import Path

from tests.models import HOSTILE, build, normal, optimize, small_cnn, with_hostile_names

ROWS = """g (float[N,time,4] x) => (float[N,time,4] y, float[N] most) {
    y = MatMul(x, w)  most = ReduceMax<axes=[1,2], keepdims=0>(y) }"""


def bundle_of_kind(folder, kind):
    options = {"name": kind, "output": folder / kind}
    if kind == "labels":
        Path(labels := folder / "labels.json").write_text('["cat", "two\\nlines", "c", "d", "é"]')
        return optimize(folder, small_cnn(), labels=labels, fp16_io=True, **options).bundle
    if kind == "names":
        return optimize(
            folder, with_hostile_names(small_cnn()), **options | {"name": HOSTILE.replace("/", "")}
        ).bundle
    if kind == "scalar":
        text = "g (float[2,4] x, float k) => (float y) { m = Mul(x, k)  y = ReduceMax<keepdims=0>(m) }"
        return optimize(folder, build(text), **options).bundle
    options |= {"inputs": ["x:1x6x4"], "dynamic_batch": kind == "open"}
    return optimize(
        folder, build(ROWS, w=normal(4, 4)), buckets=["batch=1,4"] * (kind == "buckets"), **options
    ).bundle


KINDS = ("labels", "names", "open", "buckets")
