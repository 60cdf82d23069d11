"""Bundles of several graphs, from an ONNX file with open sizes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import convert
from tests.amd.real_migraphx import computing_python
from tests.models import HOSTILE, assert_refused, build, kept, normal, optimize, run_plainly, save

BUCKETS = {"batch": [1, 4], "time": [6, 16]}


def sequence_model(tail="y = Tanh(m)", shape="N,time,64", **weights):
    text = f"g (float[N,time,64] x) => (float[{shape}] y) {{ m = MatMul(x, w)  {tail} }}"
    return build(text, w=normal(64, 64, scale=0.1), **weights)


@pytest.fixture
def bundle(workdir):
    return optimize(workdir, sequence_model(), buckets=BUCKETS).bundle


def test_each_graph_is_static_and_the_weights_are_stored_once(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    shapes = {each["name"]: each["inputs"][0]["shape"] for each in manifest["graphs"]}
    assert shapes == {f"batch{n}-time{t}": [n, t, 64] for n in (4, 1) for t in (16, 6)}
    assert (manifest["bundle_format"], (bundle / "weights.data").stat().st_size) == (2, 64 * 64 * 4)
    for graph in manifest["graphs"]:
        feed = {"x": normal(*graph["inputs"][0]["shape"])}
        got = run_plainly(bundle / graph["model"], feed)
        np.testing.assert_allclose(got, run_plainly(sequence_model(), feed), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (2, 7), (4, 16), (9, 3)])
def test_any_size_is_padded_split_and_trimmed(bundle, shape):
    feed = {"x": normal(*shape, 64)}
    got = convert.load(bundle).run(feed)["y"]
    np.testing.assert_allclose(got, run_plainly(sequence_model(), feed)[0], atol=1e-6, strict=True)


def test_an_input_beyond_every_bucket_is_refused(command, bundle):
    np.save("fits.npy", normal(5, 3, 64))
    np.save("long.npy", normal(1, 17, 64))
    assert command("run", bundle, "fits.npy", "--json").json["results"][0]["outputs"]["y"]["shape"] == [
        5,
        3,
        64,
    ]
    assert_refused(command("run", bundle, "long.npy"), 2, "time is 17", "--buckets time")
    for shape in ((0, 3, 64), (1, 3, 63), (3, 64)):
        with pytest.raises(convert.BadInputError, match="has the shape"):
            convert.load(bundle).run({"x": np.zeros(shape)})


def test_every_command_takes_each_graph(command, bundle):
    assert len(convert.validate(bundle).graphs) == len(convert.audit(bundle).graphs) == 4
    assert convert.audit(bundle / "batch1-time6.onnx").graphs == ()
    timed = convert.bench(bundle, runs=1, warmup=0)
    assert [(Path(each.model).stem, each.batch) for each in timed][1:3] == [
        ("batch4-time6", 4),
        ("batch1-time16", 1),
    ]
    assert_refused(command("validate", bundle, "--against", "source.onnx"), 2, "holds 4 graphs")
    assert command("validate", bundle / "batch1-time6.onnx", "--against", "source.onnx").code == 0
    (bundle / "weights.data").write_bytes(bytes(64 * 64 * 4))
    assert_refused(command("validate", bundle), 2, "weights.data")


def test_the_cache_gives_the_same_bundle_and_the_same_graphs(workdir):
    first, again, other = (
        optimize(workdir, sequence_model(), buckets=BUCKETS, fp16=it) for it in (False, False, True)
    )
    assert all(stage["cached"] for stage in again.manifest["stages"])
    assert again.manifest["files"] == first.manifest["files"]
    assert other.manifest["stages"][0]["cached"] and other.manifest["sizes"] == first.manifest["sizes"]


def test_the_report_leads_with_the_worst_graph(command, workdir):
    """Only a long input overflows, and the first graph is another one."""
    model = sequence_model("e = Mul(m, m)  s = ReduceSum(e, axis)  y = Div(k, s)", "N,1,64", axis=[1], k=1.0)
    np.save("x.npy", np.concatenate([normal(3, 1, 2, 64), 90 * normal(3, 1, 14, 64)], 2))
    options = ["--samples", "x.npy", "--buckets", "time=2,16", "--no-simplify", "--no-rewrite"]
    options += ["--allow-warning", "padding-changes-results", "--json"]
    plain = command("optimize", save(model, "m.onnx"), *options, "--fp16-mode", "plain")
    assert (plain.code, Path(plain.json["model"]).name, plain.json["parity"]["passed"]) == (
        1,
        "time16.onnx",
        False,
    )
    assert plain.err.index("FAIL  time16") < plain.err.index("pass  time2")


def test_a_node_that_one_size_keeps_in_fp32_is_kept_in_all(workdir):
    """Only the smaller graph, which comes last, underflows."""
    model = sequence_model("e = Mul(m, m)  s = ReduceSum(e, axis)  y = Div(k, s)", "N,1,64", axis=[1], k=1.0)
    feed = {"x": np.concatenate([1e-4 * normal(3, 1, 2, 64), normal(3, 1, 14, 64)], 2)}
    alone = optimize(workdir, model, feed, fp16=True, output="alone")
    both = optimize(workdir, model, feed, fp16=True, buckets={"time": [2, 16]})
    large, small = ({it["node"] for it in graph["fp16"]["kept"]} for graph in both.manifest["graphs"])
    assert large == small and len(small) > len(kept(alone))


@pytest.mark.parametrize(
    ("axis", "buckets", "code"), [(1, "time=6,16", "padding-changes-results"), (0, "batch=1,4", "rows-leak")]
)
def test_an_answer_that_changes_with_padding_fails_unless_allowed(command, workdir, axis, buckets, code):
    file = save(sequence_model(f"c = ReduceMean<axes=[{axis}]>(m)  y = Add(m, c)"), "m.onnx")
    line = ["optimize", file, "--input", "x:1x16x64", "--buckets", buckets, "--no-simplify", "-o", "out"]
    failed = command(*line, "--junit", "out.xml")
    assert failed.code == 1 and "FAILED  padding" in failed.out and f"--allow-warning {code}" in failed.out
    assert "y: it moves by up to" in Path("out.xml").read_text()
    assert command("validate", "out.failed").code == 1
    assert command(*line, "--allow-warning", code).code == command("validate", "out").code == 0


def test_a_strided_output_is_trimmed_to_its_own_length(workdir):
    text = "g (float[1,3,H,W] x) => (float[1,4,?,?] y) { y = Conv<strides=[2,3]>(x, w) }"
    model = build(text, w=normal(4, 3, 3, 2))
    served = convert.load(optimize(workdir, model, buckets=["height=9,20", "width=16"]).bundle)
    for shape in ((3, 2), (8, 7), (10, 15), (19, 16)):
        feed = {"x": normal(1, 3, *shape)}
        np.testing.assert_allclose(served.run(feed)["y"], run_plainly(model, feed)[0], atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--buckets", "tme=4,8"], "time"),
        (["--buckets", "time=0,8"], "AXIS=N,N"),
        (["--buckets", "height=4,8"], "no axis 'height'"),
        (["--buckets", "time=1,2,3,4,5,6", "--buckets", "batch=1,2,3,4,5,6"], "the limit is 32"),
        (["--buckets", "batch=1,2", "--dynamic-batch"], "contradicts"),
        (["--buckets", "time=4", "--buckets", "length=8"], "axis"),
    ],
)
def test_bad_buckets_are_refused(command, options, phrase):
    assert_refused(command("optimize", save(sequence_model(), "m.onnx"), *options), 2, phrase)


def test_a_dimensions_name_stays_text(workdir):
    (model := sequence_model()).graph.input[0].type.tensor_type.shape.dim[1].dim_param = f"../{HOSTILE}"
    result = optimize(workdir, model, buckets={f"../{HOSTILE}": [2, 4]})
    assert [each["model"] for each in result.manifest["graphs"]] == ["graph0.onnx", "graph1.onnx"]
    assert result.passed and "<script>" not in (result.bundle / "report.html").read_text()


def test_a_release_that_cannot_find_a_weights_file_gets_none(workdir):
    options = {"buckets": BUCKETS, "target": "rocm-6.3", "placement_gate": True}
    whole = optimize(workdir, sequence_model(), **options)
    assert whole.passed and "weights.data" not in whole.manifest["files"]
    shared = optimize(workdir, sequence_model(), **options, allow_warnings=["external-data-not-found"])
    assert shared.passed and "weights.data" in shared.manifest["files"]


def test_every_graph_runs_on_the_real_migraphx(workdir):
    bundle = optimize(workdir, sequence_model(), buckets={"time": [6, 16]}).bundle
    replay = convert.validate(bundle, runtime=computing_python(), require_gpu=True)
    assert [(it.passed, it.placement["outcome"]) for it in replay.graphs.values()] == [(True, "gpu")] * 2


def test_a_format_2_bundle_opens(workdir):
    released = shutil.copytree(Path(__file__).parents[1] / "released/bundle-format-2", workdir / "released")
    assert list(convert.validate(released).graphs).count("time2") == 1 and convert.validate(released).passed
    assert convert.load(released).run({"x": normal(3, 3, 16)})["y"].shape == (3, 3, 16)
