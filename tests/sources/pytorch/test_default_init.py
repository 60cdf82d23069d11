import pytest
import torch
import torchvision

from convert.sources.pytorch.default_init import DefaultsPutOff, draw_remaining_defaults


@pytest.mark.parametrize(
    ("name", "keeps_defaults"), [("shufflenet_v2_x0_5", True), ("raft_small", True), ("squeezenet1_1", False)]
)
def test_the_weights_are_distributed_as_the_model_wants_them(name, keeps_defaults):
    torch.manual_seed(0)
    plain = torchvision.models.get_model(name)
    with DefaultsPutOff():
        module = torchvision.models.get_model(name)
    assert any(weight.isnan().any() for weight in module.parameters()) == keeps_defaults
    draw_remaining_defaults(module)
    for ours, theirs in zip(module.parameters(), plain.parameters(), strict=True):
        assert ours.isfinite().all()
        assert ours.numel() < 500 or ours.std().item() == pytest.approx(theirs.std().item(), rel=0.2)
