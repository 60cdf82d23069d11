import io
import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import convert
from convert.errors import BadInputError
from convert.graph.limits import MAX_NESTING, MAX_NODES
from convert.graph.skeleton import read_skeleton
from convert.graph.walk import all_tensors
from convert.graph.wire import read_left_out, read_without_weights
from tests.placement.graphs import parse

LARGE = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)


def linear():
    return parse(
        "g (float[1,64] x) => (float[64] y) <int64[1] s = {64}> { p = MatMul(x, w)\n y = Reshape(p, s) }",
        w=(64, 64),
    )


def with_data_at(location, folder, **entries):
    model = linear()
    weights = model.graph.initializer[-1]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", "")
    return buffer.getvalue()


def refusal(path):
    with pytest.raises(BadInputError) as caught:
        read_skeleton(path)
    assert caught.value.fix
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_only_large_tensors_lose_their_data_wherever_they_are(tmp_path):
    model = linear()
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(LARGE, "in_node"))
    branch = helper.make_graph([constant], "branch", [], [], [numpy_helper.from_array(LARGE, "in_branch")])
    model.graph.node.append(helper.make_node("If", ["c"], ["i"], then_branch=branch))
    model.graph.initializer.append(helper.make_tensor("in_float_data", TensorProto.FLOAT, LARGE.shape, LARGE))
    model.graph.initializer.append(helper.make_tensor("strings", TensorProto.STRING, [4096], [b"ab"] * 4096))
    model.functions.append(helper.make_function("own", "F", [], ["k"], [constant], []))
    onnx.save(model, tmp_path / "modèle.onnx")
    skeleton = read_skeleton(tmp_path / "modèle.onnx")
    for tensor, bare in zip(all_tensors(model), all_tensors(skeleton.model), strict=True):
        assert read_left_out(bare, tmp_path / "modèle.onnx") == tensor
        bare.ClearField("external_data")  # which says where it lies
        for field in ("raw_data", "float_data", "string_data") if tensor.name != "s" else ():
            tensor.ClearField(field)
    assert (skeleton.model, skeleton.missing_data) == (model, [])


def test_the_weights_bytes_are_never_read():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    data = parse(
        "g (float[1,999] x) => (float[1,999] y) { y = MatMul(x, w) }", w=(999, 999)
    ).SerializeToString()
    file = Counting(data)
    read_without_weights(file, len(data))
    assert file.count < 2000 < len(data) / 1000


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (checkpoint(), "PyTorch checkpoint"),
        (b"\x80\x02}q\x00.", "pickle"),
        (b'\x08\x00\x00\x00\x00\x00\x00\x00{"w":{}}', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"\x89HDF\r\n", "Keras"),
        (b"hello", "not an ONNX model"),
        (b"\x08\x07\x00\x00", "damaged"),
        (numpy_helper.from_array(LARGE).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(content, words, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    assert words in refusal(tmp_path / "model.onnx")


def test_a_file_cut_anywhere_in_its_graph_is_truncated(tmp_path):
    data = linear().SerializeToString()
    for length in [*range(1, 200), len(data) // 2, len(data) - 40, len(data) - 1]:
        (tmp_path / "model.onnx").write_bytes(data[:length])
        assert "truncated" in refusal(tmp_path / "model.onnx")


def test_paths_that_are_not_files(tmp_path):
    (tmp_path / "inner.onnx").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe")
    assert "does not exist" in refusal(tmp_path / "absent.onnx")
    assert "link to a file that is gone" in refusal(tmp_path / "inner.onnx")
    assert "is a folder" in refusal(tmp_path)
    assert "pipe" in refusal(tmp_path / "pipe")
    assert "cannot be read" in refusal(tmp_path / ("long" * 100))


@pytest.mark.parametrize(
    ("size", "missing"), [(None, ["w.bin"]), (LARGE.nbytes - 1, ["w.bin"]), (LARGE.nbytes, [])]
)
def test_absent_or_short_data_is_listed_and_gives_the_audit_a_warning(size, missing, tmp_path):
    path = with_data_at("w.bin", tmp_path)
    if size:
        (tmp_path / "w.bin").write_bytes(bytes(size))
    assert read_skeleton(path).missing_data == missing
    result = convert.audit(path, target="ort-1.27-migraphx")
    assert (result.outcome, [each.code for each in result.warnings]) == (
        "gpu",
        ["external-data-missing"] * len(missing),
    )


def test_a_model_of_over_two_gigabytes_is_audited(tmp_path):
    model = parse("g (float[1,30000] x) => (float[1,30000] y) { y = MatMul(x, w) }")
    weights = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[30000, 30000])
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="w.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.truncate(30000 * 30000 * 4)
    result = convert.audit(tmp_path / "model.onnx", target="ort-1.27-migraphx")
    assert (result.outcome, result.warnings) == ("gpu", ())


@pytest.mark.parametrize("location", ["../w.bin", "{outside}", "sub/../../w.bin", "..\\w.bin", "link.bin"])
def test_data_outside_the_folder_is_refused(location, tmp_path):
    (tmp_path / "w.bin").write_bytes(LARGE.tobytes())
    path = with_data_at(location.format(outside=tmp_path / "w.bin"), tmp_path / "model")
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "w.bin")
    assert "outside its folder" in refusal(path)


def test_a_broken_external_entry_is_refused(tmp_path):
    assert "broken external-data entry" in refusal(with_data_at("w.bin", tmp_path, offset="-4"))


def test_a_hugging_face_snapshot_is_an_ordinary_file(tmp_path):
    blob = with_data_at("model.onnx_data", tmp_path / "blobs")
    (tmp_path / "blobs" / "0a1b").write_bytes(LARGE.tobytes())
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "model.onnx_data").symlink_to("../../blobs/0a1b")
    assert read_skeleton(snapshot / "model.onnx").missing_data == []


def nested(depth):
    """Written by hand, since protobuf itself refuses to copy messages that are this deep."""

    def field(tag, body):
        return bytes([tag, len(body) & 0x7F | 0x80, len(body) >> 7]) + body

    graph = b""
    for _ in range(depth):
        attribute = onnx.AttributeProto(name="g", type=onnx.AttributeProto.GRAPH).SerializeToString()
        graph = field(0x0A, field(0x2A, attribute + field(0x32, graph)))
    return onnx.ModelProto(
        ir_version=8, opset_import=[helper.make_opsetid("", 17)]
    ).SerializeToString() + field(0x3A, graph)


def test_nesting_is_read_up_to_the_limit_and_refused_past_it(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(nested(MAX_NESTING))
    assert len(read_skeleton(path).model.graph.node) == 1
    for depth in (MAX_NESTING + 1, 40, 500):
        path.write_bytes(nested(depth))
        assert f"more than {MAX_NESTING} deep" in refusal(path)


def test_too_many_nodes_are_refused(tmp_path):
    model = linear()
    model.graph.MergeFromString(
        onnx.GraphProto(node=[onnx.NodeProto(op_type="Relu")]).SerializeToString() * MAX_NODES
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert f"more than {MAX_NODES:,} nodes" in refusal(tmp_path / "model.onnx")
