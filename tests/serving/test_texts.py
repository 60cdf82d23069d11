"""Texts and pairs, against the answers of transformers and of sentence-transformers."""

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

import convert
from tests.models import HOSTILE, assert_refused
from tests.serving.tiny_models import WORDS, bert, new_picture

QUESTION, PASSAGE = "When does the train leave?", "Rain fell at night, and the bridges of the river was wet."
TEXTS = [QUESTION, PASSAGE, "slow", "the rain " * 40, "Zoë 東京 raining"]


def exported(source, **options):
    result = convert.export(source, simplify=False, cache=False, **options)
    assert (result.passed, result.audit.outcome) == (True, "gpu")
    return result


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    heads = {
        "reranker": ("BertForSequenceClassification", {"num_labels": 1}),
        "tagger": ("BertForTokenClassification", {"id2label": dict(enumerate(["O", "B-X", "I-X", "B-Y"]))}),
    }
    for name, (architecture, config) in heads.items():
        exported(bert(folder / f"{name}-model", architecture, **config), output=folder / name, batch=2)
    return folder


@pytest.mark.parametrize(("pooling", "prompt"), [("mean", None), ("cls", None), ("max", "query: ")])
def test_an_embedding_has_the_models_pooling_dense_and_normalising(workdir, pooling, prompt):
    bert("base", "BertModel")
    later = modules.Pooling(16, pooling), modules.Dense(16, 8), modules.Normalize()
    prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"} if prompt else {}
    first = modules.Transformer("base", max_seq_length=24)
    library = sentence_transformers.SentenceTransformer(modules=[first, *later], device="cpu", **prompts)
    library.save("model", create_model_card=False)
    result = exported("hf:./model", batch=2)
    assert [it["name"] for it in result.manifest["outputs"]] == [
        "last_hidden_state",
        "pooler_output",
        "embedding",
    ]
    answers = convert.load(result.bundle).predict(TEXTS)
    np.testing.assert_allclose([each.embedding for each in answers], library.encode(TEXTS), atol=1e-4)
    assert [each.cut for each in answers] == [False, False, False, True, False]


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_classes_are_the_pipelines(workdir, problem):
    bundle = exported(
        bert("model", "BertForSequenceClassification", num_labels=3, problem_type=problem)
    ).bundle
    want = transformers.pipeline("text-classification", "model")(
        TEXTS, top_k=None, truncation=True, max_length=32
    )
    for answer, classes in zip(convert.load(bundle).predict(TEXTS), want, strict=True):
        got = {each.label: each.score for each in answer.classes}
        assert got == pytest.approx({each["label"]: each["score"] for each in classes}, abs=1e-4)


def test_a_reranker_is_checked_on_pairs_and_scores_them(bundles, command):
    assert np.load(bundles / "reranker/inputs.npz")["token_type_ids"][0].any()
    library = sentence_transformers.CrossEncoder(str(bundles / "reranker-model"), max_length=32)
    want = library.predict([(QUESTION, text) for text in TEXTS], activation_fn=torch.nn.Identity())
    pairs = [f"--pair={text}" for text in TEXTS]
    results = command("run", bundles / "reranker", "--text", QUESTION, *pairs, "--json").json["results"]
    np.testing.assert_allclose([each["score"] for each in results], want, atol=1e-4)
    assert "was cut from 89 tokens to 32" in results[3]["notes"][0]


def test_samples_are_pairs_with_a_tab_between(bundles, workdir):
    (workdir / "pairs.tsv").write_bytes("the river\tslow\r\n\r\nrain\tnight\r\n".encode("utf-16"))
    result = exported(f"hf:{bundles / 'reranker-model'}", samples="pairs.tsv", inputs=["input_ids:1x6"])
    first = np.load(result.bundle / "inputs.npz")["input_ids"][0, 0]
    assert " ".join(WORDS[token] for token in first) == "[CLS] the river [SEP] slow [SEP]"
    assert [each.pair for each in convert.run(result.bundle, "pairs.tsv")] == ["slow", "night"]


def test_entities_are_the_pipelines(bundles):
    tag = transformers.pipeline("ner", str(bundles / "tagger-model"), aggregation_strategy="first")
    for answer in convert.load(bundles / "tagger").predict(TEXTS[:2]):
        want = tag(answer.input)
        spans = [(it["entity_group"], it["start"], it["end"]) for it in want]
        assert [(it.label, it.start, it.end) for it in answer.entities] == spans != []
        assert [it.score for it in answer.entities] == pytest.approx([it["score"] for it in want], abs=1e-4)


def test_an_answer_is_the_best_span_of_the_passage(workdir):
    bundle = exported(bert("model", "BertForQuestionAnswering")).bundle
    passage = "the rain fell at night and the river was slow"
    tokens = transformers.AutoTokenizer.from_pretrained("model")(QUESTION, passage, return_tensors="pt")
    scores = transformers.BertForQuestionAnswering.from_pretrained("model")(**tokens)
    starts, ends = (each[0, -11:-1] for each in (scores.start_logits, scores.end_logits))
    _, first, last = max((starts[a] + ends[b], a, b) for a in range(10) for b in range(a, 10))
    model = convert.load(bundle)
    assert model.predict((QUESTION, passage))[0].text.split() == passage.split()[first : last + 1]
    with pytest.raises(convert.BadInputError, match="this bundle takes pairs of texts"):
        model.predict(QUESTION)


@pytest.mark.parametrize(
    "arguments",
    [["--text", " "], ["--text", "a", "--pair", "b"], ["cat.png"], ["empty.txt"], ["--text", "\udcff"], []],
)
def test_bad_input_is_told_what_the_bundle_takes(bundles, command, workdir, arguments):
    new_picture((9, 9)).save("cat.png")
    (workdir / "empty.txt").write_text("\n")
    assert_refused(command("run", bundles / "tagger", *arguments), 2, "this bundle takes single texts")


def test_a_text_stays_text(bundles, command):
    outcome = command("run", bundles / "tagger", "--text", HOSTILE[-40:])
    assert outcome.code == 0 and "[red]" in outcome.out and "\x1b" not in outcome.out
