"""Sounds, against transformers' own answers on the same sound without padding."""

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers

import convert
from tests.amd.real_migraphx import computing_python
from tests.models import assert_refused
from tests.serving.tiny_models import SIZES, SPEECH, WAVEFORM, letters, saved

WAVE, RATE = soundfile.read(SPEECH, dtype="float32")
SHORT = WAVE[3000:12345]
SECOND = {"inputs": ["input_values:1x16000"]}
LIVELY = SIZES | {"initializer_range": 0.3}


def librarys_logits(source, wave):
    folder = source.removeprefix("hf:")
    model = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    features = transformers.AutoFeatureExtractor.from_pretrained(folder)
    with torch.no_grad():
        return model.from_pretrained(folder)(
            **features(wave, sampling_rate=RATE, return_tensors="pt")
        ).logits[0]


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ctc") / "model"
    features, tokenizer = transformers.Wav2Vec2FeatureExtractor(), letters(folder)
    source = saved(folder, "Wav2Vec2ForCTC", features, tokenizer, vocab_size=8, **LIVELY, **WAVEFORM)
    result = convert.export(source, output=folder.parent / "bundle", cache=False, **SECOND)
    assert (result.passed, result.manifest["exporter"]) == (True, "torchscript"), result.manifest["notes"]
    return source, tokenizer, result


@pytest.mark.parametrize("length", [len(SHORT), 700, 16000])
def test_a_padded_sound_gets_the_librarys_transcript(ctc, length):
    source, tokenizer, result = ctc
    want = librarys_logits(source, WAVE[3000:][:length])
    (got,) = convert.load(result.bundle).predict(WAVE[3000:][:length])
    np.testing.assert_allclose(got.outputs["logits"][0, : len(want)], want, atol=1e-3)
    assert (got.text, got.cut) == (tokenizer.decode(want.argmax(1)), False)
    assert result.manifest["preprocessing"][0]["padding_error"] < 1e-4


def test_the_real_migraphx_computes_the_masks(ctc):
    assert convert.validate(ctc[2].bundle, require_gpu=True, runtime=computing_python(), record=False).passed


@pytest.mark.parametrize(
    ("name", "rate", "channels", "kind"),
    [("a.wav", 44100, 2, "PCM_24"), ("b.FLAC", 48000, 1, "PCM_16"), ("c.wav", 22050, 2, "FLOAT")],
)
def test_any_rate_and_any_channels(ctc, command, name, rate, channels, kind):
    band = soxr.resample(soxr.resample(SHORT, RATE, 12000), 12000, RATE)  # which every rate holds whole
    wave = soxr.resample(band, RATE, rate)
    soundfile.write(name, np.stack([1.5 * wave, 0.5 * wave], 1) if channels == 2 else wave, rate, kind)
    model = convert.load(ctc[2].bundle)
    want, *others = (each.outputs["logits"] for each in model.predict([band, name, soundfile.read(name)]))
    assert all(np.abs(each - want).max() < 0.02 * np.abs(want).max() for each in others)
    assert (
        command("run", ctc[2].bundle, name, "--json").json["results"][0]["text"]
        == model.predict(name)[0].text
    )


def test_a_long_sound_is_reported_as_cut(ctc, command):
    assert "was cut from 2.368 s to 1 s" in command("run", ctc[2].bundle, SPEECH).out


@pytest.mark.parametrize(
    "given", ["noise.wav", "nothing.flac", "empty.wav", "nan.wav", "cat.png", "--text=hi"]
)
def test_bad_input_is_told_what_the_bundle_takes(ctc, command, workdir, given):
    for name, content in {
        "noise.wav": b"RIFF" + bytes(range(200)),
        "nothing.flac": b"",
        "cat.png": b"",
    }.items():
        (workdir / name).write_bytes(content)
    soundfile.write("empty.wav", np.zeros(0), RATE)
    soundfile.write("nan.wav", np.full(999, np.nan), RATE, "FLOAT")
    assert_refused(command("run", ctc[2].bundle, given), 2, "this bundle takes WAV or FLAC sounds")


MASKED = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
CLASSIFIERS = {
    "HubertForSequenceClassification": (MASKED, WAVEFORM | {"feat_extract_norm": "layer"}, SECOND),
    "WavLMForSequenceClassification": (transformers.Wav2Vec2FeatureExtractor(), WAVEFORM, SECOND),
    "ASTForAudioClassification": (
        transformers.ASTFeatureExtractor(max_length=96, num_mel_bins=32),
        {"max_length": 96, "num_mel_bins": 32},
        {},
    ),
    "WhisperForAudioClassification": (
        transformers.WhisperFeatureExtractor(chunk_length=1),
        {"max_source_positions": 50, "d_model": 16, "encoder_ffn_dim": 16, "init_std": 0.3},
        {},
    ),
    "Wav2Vec2BertForSequenceClassification": (
        transformers.SeamlessM4TFeatureExtractor(),
        {"conv_depthwise_kernel_size": 3},
        {"inputs": ["input_features:1x50x160"]},
    ),
}


@pytest.mark.parametrize("architecture", CLASSIFIERS)
def test_a_classifier_gives_the_librarys_classes(workdir, architecture):
    features, config, options = CLASSIFIERS[architecture]
    source = saved("model", architecture, features, num_labels=4, **LIVELY | config)
    result = convert.export(source, **options)
    assert (result.passed, result.audit.outcome) == (True, "gpu")
    scores = {each.index: each.score for each in convert.load(result.bundle).predict(SHORT)[0].classes}
    np.testing.assert_allclose(
        [scores[at] for at in range(4)], librarys_logits(source, SHORT).softmax(0), atol=2e-3
    )


def test_padding_that_changes_the_answer_is_measured_and_told(command, workdir):
    """Each of this model's several positional convolutions spreads the padding into the sound."""
    features, config = transformers.Wav2Vec2FeatureExtractor(), LIVELY | WAVEFORM | {"vocab_size": 8}
    source = saved("model", "Data2VecAudioForCTC", features, letters("model"), **config)
    soundfile.write("own.wav", SHORT, RATE)
    result = convert.export(source, samples="own.wav", **SECOND)
    assert result.passed and result.manifest["preprocessing"][0]["padding_error"] > 1e-2
    assert "Padding changes this model's answer" in command("run", result.bundle, "own.wav").out


def test_features_that_differ_from_the_librarys_fail(workdir):
    features, config, _ = CLASSIFIERS["WhisperForAudioClassification"]
    noisy = transformers.WhisperFeatureExtractor(chunk_length=features.chunk_length, dither=0.1)
    result = convert.export(saved("model", "WhisperForAudioClassification", noisy, **LIVELY | config))
    assert (result.passed, result.parity.passed, result.audit.passed) == (False, True, True)
