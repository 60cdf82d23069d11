import numpy as np
import pytest

import convert
from tests.models import build, compare, normal, optimize


def selector(k=40, largest=1, head="Tanh", nudge=0.0):
    """Scores 200 rows, keeps the best, and mixes them, so that one other row changes all."""
    return build(
        f"""g (float[200,8] x) => (float[{k},8] y) {{
            product = MatMul(x, w)  scores = Add(product, nudge)
            best, chosen = TopK<largest={largest}>(scores, k)
            rows = Gather(x, chosen)  mean = ReduceMean<axes=[0]>(rows)
            mixed = Add(rows, mean)  y = {head}(mixed) }}""",
        w=np.eye(8, dtype=np.float32)[0], k=np.array([k]), nudge=np.linspace(0, nudge, 200, dtype=np.float32),
    )  # fmt: skip


@pytest.fixture
def tied():
    x = normal(200, 8)
    x[:, 0] = np.repeat(np.float32([3, 2, 1, 0]), [30, 20, 50, 100])
    return {"x": x}


def test_another_choice_among_ties_passes_and_is_reported(tmp_path, tied):
    parity = compare(tmp_path, selector(nudge=1e-5), selector(), tied)
    (tie,) = parity.near_ties
    assert (parity.passed, tie.tensor, tie.score_error) == (True, "chosen", 0)
    assert 30 / 40 <= tie.same_share < 1
    assert any("with the reference's choices" in note for note in parity.notes)


@pytest.mark.parametrize("fault", [{"largest": 0}, {"nudge": 9.0}, {"k": 41}, {"nudge": 1e-5, "head": "Erf"}])
def test_a_worse_choice_or_a_fault_behind_it_still_fails(tmp_path, tied, fault):
    assert not compare(tmp_path, selector(**fault), selector(), tied).passed


def test_a_bundle_keeps_the_choices_for_its_replay(tmp_path, tied):
    tied["x"][30:50, 0] += np.linspace(0, 5e-4, 20, dtype=np.float32)  # FP16 rounds these to ties
    result = optimize(tmp_path, selector(), tied, fp16_mode="plain")
    assert result.passed and result.parity.near_ties
    assert "selections.npz" in result.manifest["files"]
    assert convert.validate(result.bundle).parity.near_ties == result.parity.near_ties


def test_a_small_model_is_made_to_choose_the_same(tmp_path, tied):
    tied["x"][30:50, 0] += np.linspace(0, 5e-4, 20, dtype=np.float32)
    result = optimize(tmp_path, selector(), tied, fp16=True)
    assert (result.passed, result.parity.near_ties) == (True, [])


def test_a_threshold_may_be_an_fp16_constant(tmp_path):
    text = "g (float[4,6] x) => (bool[4,6] y) { h = Cast<to=10>(x)  y = Greater(h, limit) }"
    assert optimize(tmp_path, build(text, limit=np.float16(0.3)), {"x": normal(4, 6)}).passed
