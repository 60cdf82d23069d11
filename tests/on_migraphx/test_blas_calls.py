"""What the compiled program asks of rocBLAS, which no reference kernel can show."""

import re

import pytest

import convert
from tests.amd import stand_ins
from tests.amd.real_migraphx import TARGET, driver
from tests.models import normal, save
from tests.on_migraphx.test_faults import graph, mended

# Prints how many elements lie between the first and the last one that it is told to write.
SPY = """#include <stdio.h>
int rocblas_gemm_ex(void *handle, int ta, int tb, int m, int n, int k, void *alpha, void *a, int at, int lda,
    void *b, int bt, int ldb, void *beta, void *c, int ct, int ldc, void *d, int dt, int ldd) {
  printf("extent %d\\n", (n - 1) * ldd + m);
  return 0;
}"""
SWAP = "Transpose<perm=[1,0,2]>"
RESULT_SIZE = 2 * 4 * 5


def layer(nodes):
    return graph("float[2,4,6] x", nodes, w=normal(6, 5), b=normal(5), rows=[8, 6], back=[2, 4, 5])


@pytest.fixture
def extent_of(tmp_path, monkeypatch):
    stand_ins.compile_library(SPY, tmp_path / "spy.so")

    def extent(file):
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(tmp_path / "spy.so"))
            return int(re.search(r"extent (\d+)", driver("run", "--onnx", file, "--gpu").stdout)[1])

    driver("--version")  # its first use runs other programs, which must not meet the spy
    return extent


@pytest.mark.parametrize(
    "nodes",
    [
        f"p = MatMul(x, w)  y = {SWAP}(p)",
        f"p = MatMul(x, w)  s = Add(p, b)  t = {SWAP}(s)  y = Flatten(t)",
        f"r = Reshape(x, rows)  p = Gemm(r, w)  s = Reshape(p, back)  y = {SWAP}(s)",
    ],
)
def test_a_transposed_product_stays_inside_its_buffer(tmp_path, extent_of, nodes):
    model, feed = layer(nodes)
    file = save(model, tmp_path / "before.onnx")
    assert extent_of(file) > RESULT_SIZE
    assert [each.code for each in convert.audit(file, target=TARGET).warnings] == ["may-be-miscompiled"]
    result = mended(tmp_path, model, feed)
    assert result.passed and extent_of(result.model) == RESULT_SIZE


def test_a_transposed_product_that_is_not_copied_is_left_alone(tmp_path, extent_of):
    model, _ = layer(f"p = MatMul(x, w)  t = {SWAP}(p)  y = ReduceMax<axes=[0]>(t)")
    file = save(model, tmp_path / "model.onnx")
    assert extent_of(file) == RESULT_SIZE and not convert.audit(file, target=TARGET).warnings
