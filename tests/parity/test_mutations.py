"""Real heads, with one group of channels spoiled. Each fault is caught, and the sound model passes."""

import numpy as np
import onnx
import pytest
import torch
import torchvision
import transformers
from onnx import helper, numpy_helper
from torch import nn

import convert

MUTATIONS = ("zeroed", "scaled", "shifted", "swapped")


def backbone(width=16):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.SiLU(), nn.Conv2d(8, width, 3, 4, 1), nn.GroupNorm(2, width), nn.SiLU()
    )


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = backbone(), torchvision.models.segmentation.fcn.FCNHead(16, 6)

    def forward(self, x):
        return nn.functional.interpolate(self.head(self.body(x)), scale_factor=2.0)


class Yolo(nn.Module):
    """Boxes in pixels, then scores that start from a prior of 1%, then mask coefficients, in one tensor."""

    def __init__(self, channels_last=False):
        super().__init__()
        self.body, self.head, self.channels_last = backbone(), nn.Conv2d(16, 4 + 20 + 8, 1), channels_last

    def forward(self, x):
        boxes, scores, masks = (3 * self.head(self.body(x))).flatten(2).split([4, 20, 8], 1)
        packed = torch.cat([640 * boxes.sigmoid(), (scores - 4.6).sigmoid(), 4 * masks], 1)
        return packed.transpose(1, 2) if self.channels_last else packed


class Detr(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.queries = backbone(), nn.Parameter(torch.randn(1, 20, 16))
        self.decoder = nn.TransformerDecoderLayer(16, 2, 32, batch_first=True)
        self.classes, self.boxes = nn.Linear(16, 24), nn.Linear(16, 4)

    def forward(self, x):
        states = self.decoder(self.queries, 4 * self.body(x).flatten(2).transpose(1, 2))
        return {"logits": 8 * self.classes(states), "pred_boxes": self.boxes(states).sigmoid()}


class Encoder(nn.Module):
    """As in trained ones, a few dimensions dwarf the rest."""

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        config = transformers.BertConfig(
            vocab_size=99, layer_norm_eps=1e-4, initializer_range=0.2, attn_implementation="eager", **sizes
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.bert.encoder.layer[0].output.LayerNorm.weight.data[:2] = 60

    def forward(self, tokens):
        return self.bert(tokens).last_hidden_state


def classifier():
    return nn.Sequential(
        backbone(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(64), nn.Linear(64, 30)
    )


def yolo_rows():
    return Yolo(channels_last=True)


# For each head: its builder, its task, and its groups as an output, an axis and a range of channels.
HEADS = {
    "classifier": ("classifier", "classification", [("output", 1, 0, 10), ("output", 1, 20, 30)]),
    "segmenter": ("Segmenter", "segmentation", [("output", 1, 0, 2), ("output", 1, 4, 6)]),
    "yolo": ("Yolo", "detection", [("output", 1, 0, 4), ("output", 1, 4, 24), ("output", 1, 24, 32)]),
    "yolo in rows": ("yolo_rows", None, [("output", 2, 0, 4), ("output", 2, 4, 24), ("output", 2, 6, 8)]),
    "detr": ("Detr", "detection", [("logits", 2, 0, 8), ("logits", 2, 22, 24), ("pred_boxes", 2, 2, 4)]),
    "encoder": ("Encoder", "features", [("output", 2, 0, 2), ("output", 2, 8, 16)]),
}


def spoiled(bundle, group, mutation, generator):
    name, axis, start, end = group
    model, values = onnx.load(bundle.model), np.load(bundle.bundle / "reference.npz")[f"0/{name}"]
    count, along = values.shape[axis], [-1 if at == axis else 1 for at in range(values.ndim)]
    factor, shift, order = np.ones(count, np.float32), np.zeros(count, np.float32), np.arange(count)
    if mutation == "swapped":
        order[start:end] = np.roll(order[start:end], generator.integers(1, end - start))
    elif mutation == "shifted":
        shift[start:end] = generator.choice([-0.1, 0.1]) * np.abs(values.take(order[start:end], axis)).max()
    else:
        factor[start:end] = 0.8 if mutation == "scaled" else 0
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["sound" if each == name else each for each in names]
    constants = {"factor": factor.reshape(along), "shift": shift.reshape(along), "order": order}
    model.graph.initializer.extend(numpy_helper.from_array(each, key) for key, each in constants.items())
    model.graph.node.extend(
        [
            helper.make_node("Gather", ["sound", "order"], ["moved"], axis=axis),
            helper.make_node("Mul", ["moved", "factor"], ["scaled"]),
            helper.make_node("Add", ["scaled", "shift"], [name]),
        ]
    )
    return model


@pytest.mark.parametrize("head", HEADS)
def test_a_spoiled_group_of_channels_is_caught(workdir, head):
    builder, task, groups = HEADS[head]
    inputs = ["tokens:1x12:int64" if head == "encoder" else "x:1x3x64x64"]
    single, half = (
        convert.export(f"{__file__}:{builder}", inputs=inputs, task=task, fp16=fp16) for fp16 in (False, True)
    )
    assert single.passed and half.passed and half.manifest["fp16"]["weight_share"] > 0.9
    generator, missed = np.random.default_rng(0), []
    for bundle in (single, half):
        assert convert.validate(bundle.bundle, against=single.bundle).passed
        for group in groups:
            for mutation in MUTATIONS:
                onnx.save(spoiled(bundle, group, mutation, generator), "spoiled.onnx")
                result = convert.validate("spoiled.onnx", against=single.bundle)
                assert result.parity.tolerance == bundle.parity.tolerance
                missed += [(bundle.precision, group, mutation)] * result.passed
    assert missed == []
