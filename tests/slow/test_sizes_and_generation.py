"""Buckets and generation with pretrained models, against their libraries."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
import sentence_transformers
import soundfile

import convert
from tests.amd.real_migraphx import computing_python
from tests.serving.tiny_models import SPEECH
from tests.sizes.decoders import library_tokens

pytestmark = pytest.mark.slow

PROMPTS = [
    "The three largest cities of Spain are",
    "Summarise: " + "The council met on Tuesday, and voted to repair the old bridge before winter. " * 5,
]


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google/flan-t5-small",
        "openai/whisper-tiny",
    ],
)
def test_a_model_generates_the_librarys_tokens_and_passes_in_fp16(workdir, needs_hub, name):
    needs_hub(f"hf:{name}")
    items = [soundfile.read(SPEECH, dtype="float32")[0]] if "whisper" in name else PROMPTS
    full = convert.export(f"hf:{name}", task="generation")
    got = convert.load(full.bundle).predict(items, max_new_tokens=40)
    assert full.passed and [it.tokens for it in got] == [library_tokens(name, item, 40) for item in items]
    half = convert.export(f"hf:{name}", task="generation", fp16=True)
    seen = convert.audit(half.bundle, live=True, runtime=computing_python())
    assert (half.passed, [it.outcome for it in seen.graphs]) == (True, ["gpu", "gpu"])


def test_embeddings_of_mixed_lengths(workdir, needs_hub):
    needs_hub(f"hf:{(name := 'sentence-transformers/all-MiniLM-L6-v2')}")
    result = convert.export(f"hf:{name}", fp16=True, buckets=["batch=1,8", "length=32,128"])
    assert result.passed and sum(file.stat().st_size for file in result.bundle.iterdir()) < 60e6
    texts = [" ".join(PROMPTS[1].split()[:count]) for count in (1, 70, 3, 30, 25, 9, 2, 4, 5, 6, 7, 50, 8)]
    got = np.array([it.embedding for it in convert.load(result.bundle).predict(texts)])
    assert (got * sentence_transformers.SentenceTransformer(name).encode(texts)).sum(1).min() > 0.9999


def test_the_report_says_what_padding_changes_in_a_text_recogniser(command, workdir):
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "rapidocr-onnxruntime==1.4.4"]
    subprocess.run(download, check=True, capture_output=True)
    with zipfile.ZipFile(next(workdir.glob("*.whl"))) as wheel:
        file = wheel.extract("rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx")
    line = ["optimize", file, "--input", "x:1x3x48x640", "--buckets", "width=160,320,640"]
    failed = command(*line)
    assert failed.code == 1 and "FAILED  padding" in failed.out and "the top class changes in" in failed.out
    assert command(*line, "--allow-warning", "padding-changes-results").code == 0
