"""What the compiled program asks of rocBLAS and MIOpen, which no reference kernel can show."""

import re

import pytest

import convert
from tests.amd import stand_ins
from tests.amd.real_migraphx import TARGET, driver
from tests.models import normal, save
from tests.on_migraphx.test_faults import graph, mended
from tests.on_migraphx.test_graph_passes import assert_found_and_avoided, assert_left_alone

# Prints how far a single product is told to write, and the batch strides of a batched one's operands.
SPY = """#include <stdio.h>
int rocblas_gemm_ex(void *handle, int ta, int tb, int m, int n, int k, void *alpha, void *a, int at, int lda,
    void *b, int bt, int ldb, void *beta, void *c, int ct, int ldc, void *d, int dt, int ldd) {
  printf("extent %d\\n", (n - 1) * ldd + m);
  return 0;
}
int rocblas_gemm_strided_batched_ex(void *handle, int ta, int tb, int m, int n, int k, void *alpha, void *a,
    int at, int lda, long as, void *b, int bt, int ldb, long bs) {
  printf("strides %ld %ld\\n", bs, as);
  return 0;
}"""
SWAP = "Transpose<perm=[1,0,2]>"
RESULT_SIZE = 2 * 4 * 5


def layer(nodes):
    return graph("float[2,4,6] x", nodes, w=normal(6, 5), b=normal(5), rows=[8, 6], back=[2, 4, 5])


@pytest.fixture
def spied(tmp_path, monkeypatch):
    stand_ins.compile_library(SPY, tmp_path / "spy.so")
    driver("--version")  # its first use runs other programs, which must not meet the spy

    def numbers(word, file):
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(tmp_path / "spy.so"))
            printed = driver("run", "--onnx", file, "--gpu").stdout
        return [int(each) for each in re.search(f"^{word} ([0-9 ]+)$", printed, re.MULTILINE)[1].split()]

    return numbers


@pytest.mark.parametrize(
    "nodes",
    [
        f"p = MatMul(x, w)  y = {SWAP}(p)",
        f"p = MatMul(x, w)  s = Add(p, b)  t = {SWAP}(s)  y = Flatten(t)",
        f"r = Reshape(x, rows)  p = Gemm(r, w)  s = Reshape(p, back)  y = {SWAP}(s)",
    ],
)
def test_a_transposed_product_stays_inside_its_buffer(tmp_path, spied, fault_of, nodes):
    model, feed = layer(nodes)
    file = save(model, tmp_path / "before.onnx")
    assert spied("extent", file)[0] > RESULT_SIZE and fault_of(model, model, feed).step == "blas"
    assert [each.code for each in convert.audit(file, target=TARGET).warnings] == ["may-be-miscompiled"]
    result = mended(tmp_path, model, feed)
    assert result.passed and spied("extent", result.model) == [RESULT_SIZE]


def test_a_transposed_product_that_is_not_copied_is_left_alone(tmp_path, spied, fault_of):
    model, feed = layer(f"p = MatMul(x, w)  t = {SWAP}(p)  y = ReduceMax<axes=[0]>(t)")
    assert spied("extent", save(model, tmp_path / "model.onnx")) == [RESULT_SIZE]
    assert_left_alone(tmp_path, fault_of, model, feed)


HEADS = "float[2,3,4,6] x, float[2,1,6,5] z"
# Each with the batch strides that its two operands really have. rocBLAS is told 24 and 30.
THIN = {
    "one head of several": (
        graph(HEADS, "a = Slice(x, i, j, j)  y = MatMul(a, z)", i=[0], j=[1]), [72, 30],
    ),
    "one head of a product": (
        graph("float[2,3,4,6] x, float[2,3,6,5] z", "p = MatMul(x, z)  y = Slice(p, i, j, j)", i=[0], j=[1]),
        [72, 90],
    ),
    "weights for one head": (
        graph("float[2,1,4,6] x", "y = MatMul(x, w)", w=normal(1, 6, 5, seed=1)), [24, 0],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", THIN)
def test_a_last_batch_axis_of_size_1_gives_no_wrong_stride(tmp_path, spied, fault_of, name):
    (model, feed), true = THIN[name]
    assert spied("strides", save(model, tmp_path / "model.onnx")) == [24, 30] != true
    assert fault_of(model, model, feed).step == "blas"
    assert_found_and_avoided(tmp_path, fault_of, model, feed, is_doubted=True)


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("float[4,1,3,8] x, float[1,8] z", "c = Reshape(z, column)  y = MatMul(x, c)"),
        ("float[4,2,3,8] x, float[8,5] z", "a = Slice(x, i, j, j)  r = Reshape(a, rows)  y = MatMul(r, z)"),
    ],
)
def test_a_reshape_brings_no_wrong_stride_back(tmp_path, fault_of, inputs, nodes):
    model, feed = graph(inputs, nodes, column=[8, 1], rows=[12, 8], i=[0], j=[1])
    assert fault_of(model, model, feed).step == "blas"
    assert_found_and_avoided(tmp_path, fault_of, model, feed, is_doubted=True)


def test_whole_tensors_with_one_head_are_left_alone(tmp_path, fault_of):
    assert_left_alone(tmp_path, fault_of, *graph("float[2,1,4,6] x, float[2,1,6,5] z", "y = MatMul(x, z)"))


def test_miopen_gets_no_view_for_an_lrn(tmp_path, fault_of):
    def strides_for_lrns(file):
        listing = driver("compile", "--onnx", file, "--gpu", "--text").stdout
        operands = re.findall(r"gpu::lrn.*\((@\d+),", listing)
        return [re.search(f"^{each} = .*{{(.*)}}$", listing, re.MULTILINE)[1] for each in operands]

    model, feed = graph("float[2,4,5,6] x", "t = Transpose<perm=[0,3,1,2]>(x)  y = LRN<size=3>(t)")
    file = save(model, tmp_path / "before.onnx")
    assert strides_for_lrns(file) == ["120, 1, 30, 6"]
    assert [each.code for each in convert.audit(file, target=TARGET).warnings] == ["may-be-miscompiled"]
    result = mended(tmp_path, model, feed)
    assert result.passed and not strides_for_lrns(result.model)
    assert fault_of(result.model, model, feed) is None


@pytest.mark.parametrize(
    "nodes", ["y = Gemm<transA=1>(f, w)", "t = Transpose(f)  y = MatMul(t, w)"], ids=["Gemm", "MatMul"]
)
def test_a_thin_slice_that_is_flattened_and_transposed_is_copied(tmp_path, fault_of, nodes):
    model, feed = graph(
        "float[5,4,2,4] x", f"a, b = Split<axis=2>(x)  f = Flatten(a)  {nodes}", w=normal(5, 3)
    )
    assert fault_of(model, model, feed).step == "blas"
    assert_found_and_avoided(tmp_path, fault_of, model, feed, is_doubted=True)


def test_a_weak_lrn_is_rewritten_since_a_later_step_can_magnify_its_error(tmp_path, fault_of):
    model, feed = graph("float[1,6,2,4] x", "t = LRN<size=5>(x)  y = Tan(t)", scale=0.01, offset=1.52)
    assert fault_of(model, model, feed).step == "values"
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert audit.passed and [each.code for each in audit.warnings] == ["depends-on-values"]
    result = mended(tmp_path, model, feed)
    assert result.passed and not result.audit.warnings and fault_of(result.model, model, feed) is None
