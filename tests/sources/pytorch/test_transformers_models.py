"""Tiny models of real architectures, and real weights where the hub answers."""

import numpy as np
import pytest
import torch
import transformers

import convert
from tests.models import without_stamp
from tests.serving import tiny_models
from tests.serving.tiny_models import SIZES, WORDS


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    tiny_models.bert(folder, "BertForSequenceClassification", num_labels=3, initializer_range=0.3)
    return folder


def ports(result, side):
    return {port["name"]: port["shape"] for port in result.manifest[side]}


def test_a_text_model_gets_its_head_named_ports_and_tokenized_text(bert, workdir):
    result = convert.export(f"hf:{bert}", fp16=True, batch=2)
    assert (result.passed, result.audit.outcome) == (True, "gpu")
    assert ports(result, "inputs") == {
        name: [2, 32] for name in ("input_ids", "token_type_ids", "attention_mask")
    }
    assert ports(result, "outputs") == {"logits": [2, 3]}
    inputs = np.load(result.bundle / "inputs.npz")
    assert [WORDS[token] for token in inputs["input_ids"][0, 0, :4]] == ["[CLS]", "which", "of", "the"]
    assert (
        inputs["attention_mask"][:4].mean(axis=-1).min()
        < inputs["attention_mask"][:4].mean(axis=-1).max()
        == 1
    )


def test_own_text_and_length(bert, workdir):
    (workdir / "texts.txt").write_bytes("\ufeffthe river\r\n\r\nslow night\r\n".encode())
    result = convert.export(f"hf:{bert}", samples="texts.txt", inputs=["input_ids:1x6"], simplify=False)
    ids = np.load(result.bundle / "inputs.npz")["input_ids"]
    assert [" ".join(WORDS[token] for token in row[0]) for row in ids] == [
        "[CLS] the river [SEP] [PAD] [PAD]",
        "[CLS] slow night [SEP] [PAD] [PAD]",
    ]


def test_a_vision_model_gets_its_processors_size_and_normalisation(workdir):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=5, initializer_range=0.3, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.2, 0.3]).save_pretrained("vit")
    result = convert.export("hf:./vit", weights="random", simplify=False)
    assert (result.passed, str(result.bundle)) == (True, "artifacts/vit-fp32-random")
    assert ports(result, "inputs") == {"pixel_values": [1, 3, 32, 32]}
    assert result.manifest["recipe"]["preprocessing"]["mean"] == [0.1, 0.2, 0.3]


def test_a_head_without_weights_is_never_filled_in_silently(bert, workdir):
    with pytest.raises(convert.BadInputError, match="they would be random"):
        convert.export(f"hf:{bert}", arguments={"architectures": ["BertForMaskedLM"]})


def test_an_unknown_input_is_refused(bert, workdir):
    with pytest.raises(convert.BadInputError, match="Did you mean input_ids"):
        convert.export(f"hf:{bert}", inputs=["input_id:1x8"])


T5 = "hf:google/flan-t5-small"


@pytest.mark.slow
def test_the_t5_encoder_passes_safely_and_fails_plainly(needs_hub, workdir):
    needs_hub(T5)
    safe = convert.export(T5, fp16=True)
    size = safe.manifest["size"]
    assert (safe.passed, safe.parity.basis) == (True, "emulated")
    assert safe.parity.outputs[0].relative_error <= 1e-2
    assert size["bytes"] <= 0.6 * size["fp32_bytes"]

    plain = convert.export(T5, fp16_mode="plain")
    diagnosis = plain.parity.diagnosis
    assert (plain.passed, diagnosis.stage) == (False, "fp16")
    assert (diagnosis.divergence.symptom, diagnosis.divergence.op) == ("overflow", "Pow")
    assert diagnosis.divergence.reference_range[1] > 65504
    assert diagnosis.divergence.tensor in {
        name for node in without_stamp(plain.model).graph.node for name in node.output
    }
