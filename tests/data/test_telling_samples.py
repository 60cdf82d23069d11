"""Made-up samples that test something."""

import numpy as np
import pytest
from PIL import Image

import convert
from tests.models import build, normal, optimize, small_cnn

NET = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds = torch.nn.Embedding(500, 4), torch.nn.Embedding(2, 4)
    def forward(self, tokens, kinds, lengths):
        is_real = torch.arange(tokens.shape[1]) < lengths[:, None]
        return (self.words(tokens) + self.kinds(kinds)) * is_real[..., None]
"""


def spans(result):
    arrays = np.load(result.bundle / "inputs.npz")
    return {name: (each.min(), each.max()) for name, each in arrays.items() if each.dtype.kind == "i"}


def test_integers_span_what_a_module_and_its_graph_can_take(workdir):
    (workdir / "net.py").write_text(NET)
    inputs = ["tokens:2x30:int64", "kinds:2x30:int64", "lengths:2:int64"]
    exported = convert.export("net.py:Net", inputs=inputs)
    wanted = {"tokens": (0, 499), "kinds": (0, 1), "lengths": (1, 30)}
    assert spans(exported) == wanted == spans(convert.optimize(exported.model))


@pytest.mark.parametrize(
    ("body", "span"),
    [
        ("j = Add(n, two)  y = Gather(w, j)", (0, 37)),
        ("h = Cast<to=1>(w)  y = Gather(h, n)", (0, 39)),
        ("h = OneHot(n, depth, values)  y = MatMul(h, w)", (0, 39)),
        (
            "r = ReverseSequence<batch_axis=0, time_axis=1>(x, n)  y = ReduceMax<axes=[1], keepdims=0>(r)",
            (1, 9),
        ),
    ],
)
def test_a_graphs_readers_give_the_range(tmp_path, body, span):
    constants = {"w": normal(40, 4), "two": np.int64(2), "depth": np.int64(40), "values": np.float32([0, 1])}
    model = build(f"g (float[3,9,4] x, int64[3] n) => (float[3,4] y) {{ {body} }}", **constants)
    assert spans(optimize(tmp_path, model)) == {"n": span}


@pytest.mark.parametrize("shape", ["6", "3,16,16", "20,7"])
@pytest.mark.parametrize("is_given", [False, True])
def test_the_rows_of_a_batch_differ(tmp_path, shape, is_given):
    model = build(f"g (float[8,{shape}] x) => (float[8,{shape}] y) {{ y = Neg(x) }}")
    feed = {"x": normal(*map(int, shape.split(",")))} if is_given else None
    first = np.load(optimize(tmp_path, model, feed).bundle / "inputs.npz")["x"][0]
    assert len(np.unique(first, axis=0)) == 8


def test_linked_folders_are_read_once(workdir):
    for index, name in enumerate(["s/cat/a.png", "real/a.png", "real/b.png"]):
        (workdir / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (60 * index, 9, 200)).save(name)
    (workdir / "s/dog").symlink_to("../real")
    (workdir / "real/back").symlink_to("../s")
    samples = optimize(workdir, small_cnn(), samples="s").parity.samples
    assert [each["name"] for each in samples] == ["cat/a.png", "dog/a.png", "dog/b.png"]


@pytest.mark.parametrize("count", [4, 6])
def test_labels_must_match_the_classes(workdir, count):
    (workdir / "labels.txt").write_text("\n".join("abcdef"[:count]))
    with pytest.raises(convert.BadInputError, match=f"{count} labels, but the model has 5 classes"):
        optimize(workdir, small_cnn(), labels="labels.txt")
    (workdir / "labels.txt").write_text("\n".join("abcde"))
    assert optimize(workdir, small_cnn(), labels="labels.txt").passed
