"""Each metric against its library, through models whose answers can be worked out apart from them."""

import json
import shutil

import jiwer
import numpy as np
import pytest
import transformers
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import jaccard_score

import convert
from tests.models import assert_refused, build, normal, save
from tests.serving.tiny_models import SIZES, SPEECH, WAVEFORM, bert, letters, saved

AS_THEY_ARE = {"mean": 0, "std": 1, "mode": "stretch"}


def test_miou_is_scikit_learns(workdir):
    """The model's class is the strongest of the three colours."""
    model = save(build("g (float[1,3,8,12] x) => (float[1,3,8,12] logits) { logits = Relu(x) }"), "net.onnx")
    rng, truths, answers = np.random.default_rng(0), [], []
    for name in ("images", "masks"):
        (workdir / name).mkdir()
    for at in range(25):
        answer = rng.integers(3, size=(8, 12))
        truth = np.where(rng.random((8, 12)) < 0.7, answer, rng.choice([0, 1, 255], (8, 12))).astype(np.uint8)
        Image.fromarray((np.eye(3)[answer] * 200).astype(np.uint8)).save(f"images/{at}.png")
        mask = Image.fromarray(truth).convert(("L", "P", "RGB")[at % 3])
        mask.resize((24, 16) if at % 2 else (12, 8), Image.NEAREST).save(f"masks/{at}.png")
        truths += [*truth[truth != 255]] * (4 if at % 2 else 1)
        answers += [*answer[truth != 255]] * (4 if at % 2 else 1)
    shutil.copy("images/0.png", "images/coloured.png")
    shutil.copy("images/0.png", "masks/coloured.png")
    found = convert.evaluate(model, data=".", preprocess=AS_THEY_ARE)
    assert (found.metrics[0].name, found.examples, found.skipped_examples[0].example) == (
        "miou",
        25,
        "coloured.png",
    )
    assert found.metrics[0].value == pytest.approx(jaccard_score(truths, answers, average="macro"))
    (workdir / "classes.txt").write_text("green\nred\nblue")
    (workdir / "own.txt").write_text("red\ngreen\nblue")
    swapped = convert.evaluate(model, data=".", preprocess=AS_THEY_ARE, labels="own.txt").metrics[0].value
    assert swapped == pytest.approx(jaccard_score(truths, np.array([1, 0, 2])[answers], average="macro"))


def test_map_is_that_of_pycocotools_from_coco_and_from_yolo(workdir):
    """The model reads its detections from the first pixels."""
    text = """g (float[1,3,64,64] x) => (float[1,12,4] boxes, int64[1,12] labels, float[1,12] scores) {
        flat = Flatten(x)  corners = Gather<axis=1>(flat, places)  boxes = Mul(corners, levels)
        kinds = Gather<axis=1>(flat, of_labels)  whole = Mul(kinds, levels)  near = Round(whole)
        labels = Cast<to=7>(near)  scores = Gather<axis=1>(flat, of_scores) }"""
    at = np.arange(72).reshape(12, 6)
    model = save(
        build(text, places=at[:, :4], of_labels=at[:, 4], of_scores=at[:, 5], levels=255.0), "net.onnx"
    )
    rng, names, truths, detections = np.random.default_rng(1), ["cat", "dog", "owl"], [], []
    for name in ("images", "labels"):
        (workdir / name).mkdir()
    for number in range(30):
        corner, size, kinds = (
            rng.integers(5, 30, (6, 2)),
            rng.integers(10, 28, (6, 2)),
            rng.integers(3, size=6),
        )
        rows = np.tile(np.c_[corner, corner + size, kinds], (2, 1))
        rows[:, :4] += rng.integers(-3, 4, (12, 4))
        rows, pixels = np.c_[rows, rng.integers(1, 255, 12)], np.zeros((64 * 64, 3), np.uint8)
        pixels[:72, 0] = rows.ravel()
        Image.fromarray(pixels.reshape(64, 64, 3)).save(f"images/{number:02}.png")
        for *box, kind, score in rows.tolist():
            box = [*box[:2], box[2] - box[0], box[3] - box[1]]
            detections.append(
                {"image_id": number, "category_id": 9 - kind, "bbox": box, "score": score / 255}
            )
        own = np.c_[corner, size, kinds][: number % 6].tolist()
        truths += [
            {"image_id": number, "category_id": 9 - kind, "bbox": box, "area": 1} for *box, kind in own
        ]
        lines = (
            f"{kind} {(x + w / 2) / 64} {(y + h / 2) / 64} {w / 64} {h / 64}\n" for x, y, w, h, kind in own
        )
        (workdir / f"labels/{number:02}.txt").write_text("".join(lines))
    (workdir / "classes.txt").write_text("\n".join(names))

    def expected(one_crowd_in):
        content = {
            "images": [{"id": it, "file_name": f"{it:02}.png"} for it in range(30)],
            "categories": [{"id": 9 - kind, "name": name} for kind, name in enumerate(names)],
            "annotations": [
                it | {"id": n, "iscrowd": int(n % one_crowd_in == 0)} for n, it in enumerate(truths, 1)
            ],
        }
        (workdir / "coco.json").write_text(json.dumps(content))
        evaluation = COCOeval(truth := COCO("coco.json"), truth.loadRes(detections), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        assert 0.05 < evaluation.stats[0] < 0.9
        return pytest.approx({"map": evaluation.stats[0], "map50": evaluation.stats[1]})

    for data, wanted in ((".", expected(1000)), ("coco.json", expected(7))):
        found = convert.evaluate(model, data=data, preprocess=AS_THEY_ARE, labels="classes.txt")
        assert {each.name: each.value for each in found.metrics} == wanted


def test_the_word_error_rate_is_jiwers_and_a_rise_is_a_drop(workdir):
    processors = letters("net"), transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    config = SIZES | WAVEFORM | {"vocab_size": 8, "feat_extract_norm": "layer", "initializer_range": 0.5}
    bundle = convert.export(saved("net", "Wav2Vec2ForCTC", *processors, **config), output="out").bundle
    said = convert.run(bundle, SPEECH)[0].text.lower()
    truths = [said, f"x {said} y z", " ".join(said.split()[1:]) + " q"]
    rows = [f'{SPEECH},"{text.upper()}!"' for text in truths]
    (workdir / "data.csv").write_text("\n".join(["path,transcript", *rows, "gone.wav,lost"]))
    found = convert.export("hf:./net", data="data.csv", samples=SPEECH, fp16=True).manifest["accuracy"]
    (metric,) = found["metrics"]
    assert (metric["name"], found["examples"], found["skipped"]) == ("wer", 3, 1)
    assert metric["reference"] == pytest.approx(jiwer.wer(truths, [said] * 3)) and metric["reference"] > 0
    assert metric["drop"] == metric["value"] - metric["reference"]


def test_texts_in_buckets_and_a_bare_file_beside_its_bundle(workdir):
    source = bert("net", "BertForSequenceClassification", id2label={0: "dry", 1: "wet"})
    words = np.random.default_rng(0).choice(["rain", "the", "film", "is", "slow", "river", "night"], (40, 12))
    texts = [" ".join(each[: 2 + at % 11]) for at, each in enumerate(words)]
    said = [each["label"] for each in transformers.pipeline("text-classification", "net")(texts)]
    labels = [{"dry": "wet", "wet": "dry"}[it] if at < 10 else it for at, it in enumerate(said)]
    (workdir / "data.tsv").write_text(
        "".join(f"{text}\t{it}\n" for text, it in zip(texts, labels, strict=True))
    )
    result = convert.export(
        source, data="data.tsv", buckets=["length=8,32"], precision="int8", output="sizes"
    )
    assert result.manifest["accuracy"]["metrics"][0]["reference"] == 0.75
    assert [graph["precision"] for graph in result.manifest["graphs"]] == ["int8", "int8"]
    bundle = convert.export(source, output="one").bundle
    (metric,) = convert.evaluate(
        bundle, data="data.tsv", against=shutil.copy("one/model.onnx", "a.onnx")
    ).metrics
    assert (metric.value, metric.reference) == (0.75, 0.75)


@pytest.mark.parametrize(
    ("body", "labels", "code", "phrase"),
    [
        ("Sqrt(x)", "right", 1, "NaN"),
        ("Identity(x)", "wrong", 1, "Neither model"),
        ("Identity(x)", "beyond", 2, "only 3 classes"),
    ],
)
def test_no_pass_without_evidence(command, body, labels, code, phrase):
    rows = normal(30, 3)
    np.savez(
        "data.npz",
        x=rows,
        labels={"right": rows.argmax(1), "wrong": rows.argmin(1), "beyond": [3] * 30}[labels],
    )
    for name, each in (("a", body), ("b", "Identity(x)")):
        save(build(f"g (float[1,3] x) => (float[1,3] logits) {{ logits = {each} }}"), f"{name}.onnx")
    outcome = command("evaluate", "a.onnx", "--against", "b.onnx", "--data", "data.npz", "--max-drop", 0.99)
    assert outcome.code == code and phrase in outcome.out + outcome.err
    if body == "Sqrt(x)":
        assert_refused(
            command("evaluate", "b.onnx", "--against", "a.onnx", "--data", "data.npz"), 2, "reference"
        )
