"""Forces a rule on one node, and holds the result to ONNX Runtime's kernel and to the audit."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from hypothesis import assume
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import convert
from convert.data.samples import Sample
from convert.graph.store import StoredModel
from convert.passes.rewrites.apply import rewrite_nodes
from convert.runtime.evaluate import evaluate
from convert.targets.migraphx import waste
from convert.targets.reasons import WASTE
from tests.models import run_plainly

EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0]
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
float_types = st.sampled_from([np.float32, np.float32, np.float16])


def sizes(count, low=1, high=7):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


def sprinkled(generator, array, values=EDGES, share=0.05):
    return np.where(
        generator.random(array.shape) < share, generator.choice(values, array.shape), array
    ).astype(array.dtype)


def single(op, inputs, opset=17, outputs=1, **attributes):
    """`inputs` maps names to arrays. A name in capitals is a constant, and None leaves an input out."""
    given = {name: np.asarray(array) for name, array in inputs.items() if array is not None}
    feed = {name: array for name, array in given.items() if not name.isupper()}
    names = [name if name in given else "" for name in inputs]
    while not names[-1]:
        names.pop()
    results = [f"y{index}" for index in range(outputs)]
    attributes = {name: value for name, value in attributes.items() if value is not None}
    graph = helper.make_graph(
        [helper.make_node(op, names, results, name="node", **attributes)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(array, name) for name, array in given.items() if name.isupper()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feed


def expected(model, feed):
    """FP16 by the FP32 kernel. Attributes that the kernel refuses are no example."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for port in wide.graph.input:
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    try:
        return run_plainly(
            wide, {k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in feed.items()}
        )
    except Exception:
        assume(False)


def by_the_standard(model, feed):
    """ONNX's own slow evaluator, for where the runtime departs from the specification."""
    with np.errstate(invalid="ignore"):
        return ReferenceEvaluator(model).run(None, feed)


def rewritten(model, feed, nodes=("node",), reason="op-not-listed", cheap=False):
    """The outputs of the rewritten model, which the default target must take whole."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(waste, "LEAST_ELEMENTS", 0):
        done = rewrite_nodes(
            StoredModel(model, Path(folder)), dict.fromkeys(nodes, reason), WASTE if cheap else ()
        )
        assert (done.left, [each.node for each in done.rewrites]) == ({}, list(nodes))
        onnx.checker.check_model(done.model.proto, full_check=True)
        audit = convert.audit(done.model.save(), target="ort-1.27-migraphx")
        assert audit.passed, audit.failures
        return list(evaluate(done.model, [Sample("", "user", feed)])[0].values())


def why_left(model, reason="op-not-listed", node="node"):
    with tempfile.TemporaryDirectory() as folder:
        stored = StoredModel(model, Path(folder))
        done = rewrite_nodes(stored, {node: reason})
        assert done.model is stored
        return done.left[node][1]


def assert_same(model, feed, want=None, tolerance=2e-5, **options):
    want = want or expected(model, feed)
    if not all(array.size for array in want):
        assume(False)
    if any(array.dtype == np.float16 for array in feed.values()):
        tolerance = tolerance and 1e-2
    for got, wanted in zip(rewritten(model, feed, **options), want, strict=True):
        assert got.shape == wanted.shape
        if wanted.dtype.kind != "f":
            assert got.dtype == wanted.dtype
            np.testing.assert_array_equal(got, wanted)
            continue
        # A sum that meets an infinity gives that or NaN, depending on its order.
        finite = np.isfinite(wanted) if tolerance else np.ones(wanted.shape, bool)
        assert not np.isfinite(got[~finite]).any()
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got[finite], wanted[finite], rtol=0, atol=tolerance * scale)
