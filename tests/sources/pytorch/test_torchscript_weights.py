import onnx
import pytest
import torch
from onnx import numpy_helper

from convert.sources.pytorch.torchscript_weights import weights_set_aside


def test_the_export_is_the_exporters_own_with_the_large_weights_in_a_file(tmp_path):
    layers = [torch.nn.Conv2d(32, 32, 3), torch.nn.BatchNorm2d(32), torch.nn.Flatten()]
    layers += [torch.nn.Linear(128, 128) for _ in range(3)]
    layers[-1].weight = layers[-2].weight
    module, example = torch.nn.Sequential(*layers).eval(), (torch.ones(1, 32, 4, 4),)

    def export(name):
        torch.onnx.export(module, example, str(tmp_path / name), dynamo=False)

    def content(name):
        graph = onnx.load(tmp_path / name).graph
        weights = {tensor.name: numpy_helper.to_array(tensor).tobytes() for tensor in graph.initializer}
        return list(graph.node), list(graph.input), list(graph.output), weights

    with weights_set_aside(tmp_path / "lean.onnx"):
        export("lean.onnx")
    export("plain.onnx")
    assert content("lean.onnx") == content("plain.onnx")
    # Fails when a release of PyTorch has moved the functions, and exports have become slower.
    assert (tmp_path / "lean.onnx").stat().st_size < (tmp_path / "plain.onnx").stat().st_size / 2


def test_the_patches_are_undone_after_an_error_and_do_nothing_where_pytorch_has_changed(
    tmp_path, monkeypatch
):
    name = "_jit_pass_onnx_graph_shape_type_inference"
    own = getattr(torch._C, name)
    with pytest.raises(KeyError), weights_set_aside(tmp_path / "m.onnx"):
        assert getattr(torch._C, name) is not own
        raise KeyError
    assert getattr(torch._C, name) is own
    monkeypatch.delattr(torch._C, name)
    with weights_set_aside(tmp_path / "m.onnx"):
        assert not hasattr(torch._C, name)
