import numpy as np
import pytest

import convert
from tests.models import build, compare, normal, optimize


def normalised(bias, epsilon=1e-12):
    return build(
        f"""g (float[1,2,9,9] x) => (float[1,2,9,9] y) {{
            shifted = Add(x, bias)
            y = InstanceNormalization<epsilon={epsilon:e}>(shifted, gain, shift) }}""",
        bias=bias, gain=np.ones(2, np.float32), shift=np.ones(2, np.float32),
    )  # fmt: skip


@pytest.mark.parametrize(("bias", "nan_only"), [(0.1, True), (normal(9, 9), False)])
def test_only_a_blank_that_noise_decides_is_spared(tmp_path, bias, nan_only):
    result = optimize(tmp_path, normalised(bias))
    for parity in (result.parity, convert.validate(result.bundle).parity):
        assert [sample["name"] for sample in parity.samples if sample["nan_only"]] == ["zeros"] * nan_only
        assert any("NaN only" in note for note in parity.notes) == nan_only


def test_it_still_shows_nan(tmp_path):
    parity = compare(tmp_path, normalised(0.0, epsilon=0), normalised(0.0))
    assert parity.samples[-1]["nan_only"]
    assert [(failure.code, failure.sample) for failure in parity.failures] == [("non-finite", "zeros")]
