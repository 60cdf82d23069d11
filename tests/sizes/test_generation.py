"""Generation with a static cache, against transformers' own `generate`."""

import numpy as np
import pytest
import soundfile
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import convert
from convert.results.generation import Generation
from convert.runtime.child.generation import allowed_scores
from tests.amd.real_migraphx import computing_python
from tests.models import assert_refused
from tests.serving.serving_python import served
from tests.serving.tiny_models import SPEECH, bert
from tests.sizes.decoders import FAMILIES, decoder, library_tokens

# The second takes two chunks of the prefill graph.
PROMPTS = ["rain", "when does the night train leave the bridge of the river , and which film is slow ?"]
OPTIONS = {"task": "generation", "max_length": 24, "simplify": False}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_librarys_tokens_on_the_real_migraphx_too(workdir, family):
    is_whisper = family.startswith("Whisper")
    result = convert.export(
        decoder("tiny", family, repetition_penalty=1.5), **{} if is_whisper else OPTIONS | {"simplify": True}
    )
    items = [soundfile.read(SPEECH, dtype="float32")[0][:16000]] if is_whisper else PROMPTS
    want = [library_tokens("tiny", item, 6) for item in items]
    assert (result.passed, result.audit.outcome) == (True, "gpu") and len(set(want[-1])) > 1
    on_migraphx = {"runtime": computing_python(), "provider": "migraphx-ref"}
    for options in ({}, on_migraphx):
        assert [
            it.tokens for it in convert.load(result.bundle, **options).predict(items, max_new_tokens=6)
        ] == want


def test_a_bundle_generates_and_is_validated_on_the_real_provider(command, workdir):
    bundle = convert.export(decoder("tiny", "GPT2LMHeadModel", do_sample=True), **OPTIONS).bundle
    want = library_tokens("tiny", "the rain", 20)
    assert "asks for sampling" in (bundle / "report.html").read_text()
    replay = convert.validate(bundle, runtime=computing_python(), require_gpu=True)
    assert (replay.passed, replay.graphs["step"].further.basis) == (True, "observed")
    script = (
        f'''model = convert.load("{bundle}")\nprint(model.provider, model.predict("the rain")[0].tokens)'''
    )
    assert served(script, computing_python()) == f"migraphx {want}\n"
    (said,) = command("run", bundle, "--text", "the rain", "--max-new-tokens", 3, "--json").json["results"]
    assert said["text"] == transformers.AutoTokenizer.from_pretrained("tiny").decode(
        want[:3], skip_special_tokens=True
    )
    assert "--max-new-tokens" in said["notes"][0]
    (full,) = convert.load(bundle).predict("rain " * 23)
    assert (full.tokens, "cache is full" in full.notes[0]) == (library_tokens("tiny", "rain " * 23, 2), True)
    assert_refused(command("run", bundle, "--text", "rain " * 25), 2, "25 tokens", "--max-length")


def test_a_cache_that_is_written_wrongly_does_not_pass(workdir, monkeypatch):
    """Each graph alone then equals its module, and only a whole sequence shows the fault."""
    update = transformers.cache_utils.StaticLayer.update

    def forgetful(layer, keys, values, *more, **named):
        return update(layer, keys, values * 1.01, *more, **named)

    monkeypatch.setattr(transformers.cache_utils.StaticLayer, "update", forgetful)
    result = convert.export(decoder("tiny", "T5ForConditionalGeneration"), **OPTIONS)
    assert not result.passed and not result.parity.failures and result.parity.further.failures
    assert not convert.validate(result.bundle).graphs["step"].passed


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--task", "generation", "--batch", 2], "one sequence at a time"),
        (["--task", "generation", "--buckets", "length=8,16"], "--buckets does not apply"),
        (["--task", "generation", "--max-length", 2000], "8 to 1,024"),
        (["--max-length", 16], "--task generation"),
    ],
)
def test_what_generation_cannot_do_is_refused(command, options, phrase):
    assert_refused(command("export", decoder("tiny", "GPT2LMHeadModel"), *options), 2, phrase)


def test_a_model_or_a_config_that_cannot_be_followed_is_refused(command):
    assert_refused(command("export", bert("bert", "BertModel"), "--task", "generation"), 2, "can generate")
    source = decoder("tiny", "GPT2LMHeadModel", sequence_bias=[[[5], 2.0]])
    assert_refused(command("export", source, "--task", "generation"), 2, "sequence_bias")


@given(st.lists(st.integers(0, 5), min_size=1, max_size=8), st.integers(1, 3), st.integers(0, 99))
def test_the_scores_are_those_of_the_librarys_processors(tokens, size, seed):
    logits, bad = np.random.default_rng(seed).standard_normal(9).astype(np.float32), [[1, 2], [7]]
    stated = {"repetition_penalty": 1.3, "no_repeat_ngram_size": size, "bad_words_ids": bad, "min_length": 4}
    rules = Generation(16, eos_token_id=[8], suppress_tokens=[6], forced_eos_token_id=[8], **stated)
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.3),
            transformers.NoRepeatNGramLogitsProcessor(size),
            transformers.NoBadWordsLogitsProcessor(bad),
            transformers.MinLengthLogitsProcessor(4, 8),
            transformers.ForcedEOSTokenLogitsProcessor(8, 8),
            transformers.SuppressTokensLogitsProcessor([6]),
        ]
    )
    want = processors(torch.tensor([tokens]), torch.tensor(logits[None]))[0]
    np.testing.assert_allclose(allowed_scores(logits, tokens, 1, 8, vars(rules)), want, rtol=1e-6)
