"""New inputs through real models' bundles, served without a framework, against each library's own answer."""

import json

import numpy as np
import pytest
import sentence_transformers
import soundfile
import timm
import torch
import torchvision
import transformers

import convert
from tests.amd.real_migraphx import computing_python
from tests.serving.serving_python import served
from tests.serving.tiny_models import SPEECH, new_picture
from tests.serving.yolo import exported_yolo

pytestmark = pytest.mark.slow

TEXTS = [
    "A quiet, beautifully shot story that earns its ending.",
    "Angela Merkel met the directors of Siemens in São Paulo on Tuesday.",
    "meh",
]
QUESTION = "Where is the Eiffel Tower?"
PASSAGES = [
    "The tower was built in 1889, and stands on the Champ de Mars in Paris.",
    "Bread is made of flour.",
]


@pytest.fixture
def wide(workdir):
    (picture := new_picture((701, 293))).save("wide.png")
    return picture


@pytest.fixture
def answers(workdir, needs_hub):
    def predicted(source, items, convert_it=convert.export, **options):
        if str(source).startswith("hf:"):
            needs_hub(source)
        result = convert_it(source, **options)
        assert (result.passed, result.audit.outcome) == (True, "gpu")
        seen = convert.audit(result.bundle, live=True, runtime=computing_python())
        assert (seen.basis, seen.outcome) == ("observed", "gpu")
        script = f"""
            import json
            print(json.dumps(convert.load("{result.bundle}").predict({items!r}).to_json()))"""
        return json.loads(served(script))["results"]

    return predicted


def scores(classes, key="label"):
    return {each[key]: each["score"] for each in classes}


def test_resnet50_crops_a_wide_picture(answers, wide):
    (got,) = answers("hf:microsoft/resnet-50", "wide.png")
    want = transformers.pipeline("image-classification", "microsoft/resnet-50")(wide)
    assert scores(got["classes"]) == pytest.approx(scores(want), rel=0.02)


def test_a_timm_model_that_squashes(answers, wide):
    """The hub's copies hold none with trained weights."""
    torch.manual_seed(0)
    library = timm.create_model(name := "convnext_tiny.fb_in22k_ft_in1k_384").eval()
    assert library.pretrained_cfg["crop_mode"] == "squash"
    library.head.fc.weight.data *= 5
    torch.save(library.state_dict(), "own.pth")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(library))
    want = library(transform(wide)[None])[0].softmax(0).topk(5)
    (got,) = answers(f"timm:{name}", "wide.png", weights="own.pth")
    best = dict(zip(want.indices.tolist(), want.values.tolist(), strict=True))
    assert scores(got["classes"], "index") == pytest.approx(best, rel=1e-3)


def test_a_torchvision_segmenter(answers, wide):
    torch.manual_seed(0)
    library = torchvision.models.get_model(name := "lraspp_mobilenet_v3_large", weights_backbone=None)
    pixels = torchvision.models.get_model_weights(name).DEFAULT.transforms()(wide)[None]
    for layer in library.modules():
        layer.momentum = 1.0
    library(torch.cat([pixels, pixels.flip(1, 2)]))
    torch.save(library.state_dict(), "own.pth")
    want = library.eval()(pixels)["out"][0].argmax(0).numpy()
    (got,) = answers(name, "wide.png", weights="own.pth", inputs=list(pixels.shape))
    assert len(got["regions"]) > 2
    assert (convert.load(f"artifacts/{name}-fp32").predict(wide)[0].mask == want).mean() > 0.99


def test_embeddings_in_fp16(answers):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    got = np.array([each["embedding"] for each in answers(f"hf:{name}", TEXTS, fp16=True)])
    assert (got * sentence_transformers.SentenceTransformer(name).encode(TEXTS)).sum(1).min() > 0.999
    np.testing.assert_allclose(np.linalg.norm(got, axis=1), 1, atol=1e-3)


def test_reranking(answers):
    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", [(QUESTION, passage) for passage in PASSAGES]
    got = [each["score"] for each in answers(f"hf:{name}", pairs)]
    np.testing.assert_allclose(got, sentence_transformers.CrossEncoder(name).predict(pairs), atol=1e-3)


def test_sentiment(answers):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    got, want = answers(f"hf:{name}", TEXTS), transformers.pipeline("text-classification", name)
    for answer, classes in zip(got, want(TEXTS, top_k=None), strict=True):
        assert scores(answer["classes"]) == pytest.approx(scores(classes), abs=1e-4)


def test_named_entities(answers):
    got = answers(f"hf:{(name := 'dslim/bert-base-NER')}", TEXTS)
    want = transformers.pipeline("ner", name, aggregation_strategy="first")(TEXTS)
    assert [[(it["label"], it["start"], it["end"]) for it in each["entities"]] for each in got] == [
        [(it["entity_group"], it["start"], it["end"]) for it in each] for each in want
    ]
    assert [each["text"] for each in got[1]["entities"]] == ["Angela Merkel", "Siemens", "São Paulo"]


def test_an_extractive_answer(answers):
    """transformers has no pipeline for it, and its manual decodes in this way."""
    name = "distilbert/distilbert-base-cased-distilled-squad"
    (got,) = answers(f"hf:{name}", [(QUESTION, PASSAGES[0])])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(QUESTION, PASSAGES[0], return_tensors="pt")
    logits = transformers.AutoModelForQuestionAnswering.from_pretrained(name)(**tokens)
    span = tokens.input_ids[0, logits.start_logits.argmax() : logits.end_logits.argmax() + 1]
    assert got["text"] == tokenizer.decode(span) and "Paris" in got["text"]


def test_a_transcript(answers):
    (got,) = answers(f"hf:{(name := 'facebook/wav2vec2-base-960h')}", str(SPEECH))
    want = transformers.pipeline("automatic-speech-recognition", name)(
        soundfile.read(SPEECH, dtype="float32")[0]
    )
    assert got["text"] == want["text"] == "SHE OPENED THE WINDOW AND LOOKED AT THE GARDEN"


def test_a_yolo_loads_on_migraphx_and_serves(answers, wide):
    """tests/serving compares its boxes with Ultralytics' own."""
    _, file = exported_yolo("yolov8n")
    (got,) = answers(file, "wide.png", convert.optimize)
    (want,) = convert.run(file, "wide.png")
    assert scores(got["boxes"][:1]) == pytest.approx({want.boxes[0].label: want.boxes[0].score}, abs=1e-3)
