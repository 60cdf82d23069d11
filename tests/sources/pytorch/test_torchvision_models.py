import socket

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from convert.errors import BadInputError, MissingRequirementError
from convert.recipe.load import find_recipe, with_options
from convert.sources.opening import open_source

NAME = "shufflenet_v2_x0_5"


def source(name=NAME, **options):
    return open_source(with_options(find_recipe(name), options), None)


def outputs(opened):
    return np.concatenate(
        [next(iter(opened.run([sample.feed])[0].values())) for sample in opened.samples[:-1]]
    )


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(1)
    return torchvision.models.get_model(NAME, num_classes=7).eval()


def test_size_and_normalisation_come_from_the_weights_metadata():
    opened = source("efficientnet_b1", weights="random")
    assert (opened.inputs[0].shape, opened.provenance.preprocessing.resize) == ((1, 3, 240, 240), 255)
    assert [sample.kind for sample in opened.samples] == ["photograph"] * 4 + ["zeros"]


def test_random_weights_are_the_same_whatever_the_seed_outside_and_the_batch():
    torch.manual_seed(5)
    state = torch.get_rng_state()
    first = outputs(source(weights="random"))
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(6)
    np.testing.assert_allclose(outputs(source(weights="random", batch=2))[::2], first, atol=1e-5)


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "squeezenet1_1"])
def test_on_random_weights_a_swapped_activation_shows_even_at_the_fp16_limit(name):
    opened = source(name, weights="random")
    right = outputs(opened)
    assert np.ptp(right, axis=0).max() > 0.05 * np.abs(right).max() > 1e-3
    swaps = {
        torch.nn.Hardswish: torch.relu,
        torch.nn.SiLU: torch.relu,
        torch.nn.GELU: torch.relu,
        torch.nn.ReLU: torch.abs,
    }
    for part in opened.trace.__self__.modules():
        if type(part) in swaps:
            part.forward = swaps[type(part)]
    assert np.abs(outputs(opened) - right).max() > 2e-2 * np.abs(right).max()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("plain.pth", lambda state, path: torch.save(state, path)),
        ("weights.safetensors", save_file),
        (
            "epoch.ckpt",
            lambda state, path: torch.save(
                {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, path
            ),
        ),
    ],
)
def test_fine_tuned_checkpoints_as_training_scripts_save_them(tmp_path, trained, name, write):
    write(trained.state_dict(), tmp_path / name)
    opened = source(weights=tmp_path / name)
    feed = opened.samples[0].feed
    np.testing.assert_array_equal(
        opened.run([feed])[0]["logits"], trained(torch.tensor(feed["input"])).detach()
    )
    assert (len(opened.provenance.weights.sha256), opened.provenance.weights.random) == (64, False)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda model, path: None, "No such file"),
        (lambda model, path: path.write_bytes(b""), "Cannot read the weights"),
        (lambda model, path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda model, path: torch.save(model, path), "a pickle of torchvision.*--trust-code"),
        (lambda model, path: torch.save([1, 2], path), "holds no state dict"),
        (
            lambda model, path: torch.save(dict(list(model.state_dict().items())[1:]), path),
            "do not fit.*conv1.0.weight",
        ),
    ],
)
def test_a_bad_checkpoint_is_refused(tmp_path, trained, write, message):
    write(trained, tmp_path / "w.pt")
    with pytest.raises(BadInputError, match=message):
        source(weights=tmp_path / "w.pt")


def test_weights_that_differ_from_the_pinned_hash_are_refused(tmp_path, trained):
    torch.save(trained.state_dict(), tmp_path / "w.pt")
    with pytest.raises(MissingRequirementError, match="the recipe pins 00"):
        source(weights=tmp_path / "w.pt", weights_sha256="00" * 32)


def test_torchvisions_weights_are_the_default_and_come_from_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    cached = (
        tmp_path
        / "hub/checkpoints"
        / torchvision.models.get_model_weights(NAME).DEFAULT.url.rpartition("/")[2]
    )
    cached.parent.mkdir(parents=True)
    model = torchvision.models.get_model(NAME).eval()
    torch.save(model.state_dict(), cached)
    opened = source()
    feed = opened.samples[0].feed
    assert opened.provenance.weights.source.endswith("IMAGENET1K_V1")
    np.testing.assert_array_equal(
        opened.run([feed])[0]["logits"], model(torch.tensor(feed["input"])).detach()
    )
    cached.write_bytes(cached.read_bytes()[:1000])
    with pytest.raises(MissingRequirementError, match="damaged"):
        source()


@pytest.mark.parametrize("name", ["alexnet", "resnet18"], ids=["from torchvision", "from the hub"])
def test_weights_that_cannot_be_fetched_give_exit_3_and_the_alternatives(process, workdir, monkeypatch, name):
    from tests.models import assert_refused

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # bound but not listening, so every connection is refused
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        caches = dict.fromkeys(["TORCH_HOME", "HF_HOME", "HF_HUB_CACHE"], str(workdir / "cache"))
        for key, value in {**caches, "HF_ENDPOINT": address, "https_proxy": address, "no_proxy": ""}.items():
            monkeypatch.setenv(key, value)
        assert_refused(process("export", name), 3, "Cannot fetch", "--weights FILE", "--weights random")
    assert not (workdir / "artifacts").exists()
