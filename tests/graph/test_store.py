import numpy as np
import onnx
import pytest

from convert.graph.store import byte_size, load_model, store_model
from convert.graph.walk import all_tensors
from convert.graph.write import holds_model, write_model
from tests.models import build, normal, optimize, run_plainly, save

LARGE = normal(128, 128, scale=0.1)
X = {"x": normal(2, 128, seed=1)}


def large_model():
    return build(
        "g (float[2,128] x) => (float[2,128] y) { m = MatMul(x, w)  y = Add(m, b) }", w=LARGE, b=normal(128)
    )


def with_external_data(model, folder):
    onnx.save(
        model,
        folder / "source.onnx",
        save_as_external_data=True,
        size_threshold=0,
        all_tensors_to_one_file=False,
    )
    return onnx.load(folder / "source.onnx", load_external_data=False)


def with_a_constant_node(model, folder):
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop(0))
    )
    return model


def with_float_data(model, folder):
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", 1, LARGE.shape, LARGE.ravel()))
    return model


def with_weights_as_inputs(model, folder):
    model.ir_version = 3
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer
    )
    return model


def with_unsorted_unnamed_nodes(model, folder):
    model.graph.node.reverse()
    for node in model.graph.node:
        node.ClearField("name")
    return model


def with_no_output_shape(model, folder):
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(
    "as_saved",
    [
        with_external_data,
        with_a_constant_node,
        with_float_data,
        with_weights_as_inputs,
        with_unsorted_unnamed_nodes,
        with_no_output_shape,
    ],
)
def test_files_as_other_tools_save_them_give_one_fp16_file(tmp_path, as_saved):
    result = optimize(tmp_path, as_saved(large_model(), tmp_path), fp16=True)
    assert (result.passed, result.manifest["fp16"]["weight_share"]) == (True, 1)
    assert sorted(result.manifest["files"]) == ["inputs.npz", "model.onnx", "reference.npz"]
    onnx.checker.check_model(result.model, full_check=True)
    np.testing.assert_allclose(run_plainly(result.model, X), run_plainly(large_model(), X), atol=0.02)


def test_a_stored_model_is_written_back_byte_for_byte(tmp_path):
    source = save(large_model(), tmp_path / "source.onnx")
    stored = load_model(source, tmp_path)
    assert stored.proto.ByteSize() < LARGE.nbytes < stored.size
    write_model(stored, tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == source.read_bytes()


def test_past_the_limit_the_weights_go_into_one_file_beside_the_model(tmp_path):
    (tmp_path / "out").mkdir()
    write_model(store_model(large_model(), tmp_path), tmp_path / "out/model.onnx", single_file_limit=1000)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert sorted(path.name for path in moved.iterdir()) == ["model.onnx", "model.onnx.data"]
    np.testing.assert_array_equal(run_plainly(moved / "model.onnx", X), run_plainly(large_model(), X))


def with_a_longer_weight(data):
    model = onnx.load_from_string(data)
    max(all_tensors(model), key=byte_size).raw_data += bytes(4)
    return model.SerializeToString()


@pytest.mark.parametrize("as_saved", [lambda model, folder: model, with_a_constant_node])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(LARGE[-1].tobytes(), LARGE[0].tobytes()),
        lambda data: data.replace(b"Add", b"Sub"),
        lambda data: data[:-100],
        lambda data: b"",
        with_a_longer_weight,
    ],
    ids=["a weight", "a node", "cut short", "empty", "a longer weight"],
)
def test_reading_back_notices_damage(tmp_path, damage, as_saved):
    stored, path = store_model(as_saved(large_model(), tmp_path), tmp_path), tmp_path / "model.onnx"
    write_model(stored, path)
    assert holds_model(path, stored)
    path.write_bytes(damage(path.read_bytes()))
    assert not holds_model(path, stored)


def test_reading_back_notices_a_flipped_bit_anywhere_around_a_weight(tmp_path):
    stored, path = store_model(large_model(), tmp_path), tmp_path / "model.onnx"
    write_model(stored, path)
    data = path.read_bytes()
    start = data.index(LARGE.tobytes())
    for at in (*range(start + 1), *range(start + LARGE.nbytes - 1, len(data))):
        changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        path.write_bytes(changed)
        assert not holds_model(path, stored), at
