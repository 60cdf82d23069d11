"""What every function of the API shares."""

import errno

import pytest

import convert
from convert.cli.main import cli
from convert.recipe.types import OPTIONS
from tests.models import optimize, save, small_cnn


@pytest.fixture
def bundle(workdir):
    return optimize(workdir, small_cnn()).bundle


def test_a_keyword_without_effect_is_accepted_with_a_warning(bundle):
    with pytest.warns(UserWarning, match="'weights' has no effect on convert.validate") as warned:
        assert convert.validate(bundle, weights="nope.pth", opset=None).passed
    assert [each.filename for each in warned] == [__file__]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_keyword_with_an_effect_gives_no_warning(bundle):
    assert convert.validate(bundle, tolerance=0.5, cache=False, provider="cpu").parity.tolerance == 0.5


def test_source_does_not_replace_the_file_that_was_named(workdir):
    files = save(small_cnn(), "a.onnx"), save(small_cnn("Elu"), "b.onnx")
    with pytest.warns(UserWarning, match="'source' has no effect"):
        assert convert.optimize(files[0], source=files[1], simplify=False).audit.nodes[1].op == "Relu"


@pytest.mark.parametrize(
    "call",
    [
        lambda bundle: convert.bench(bundle, runs="3"),
        lambda bundle: convert.run(bundle, bundle / "inputs.npz", top=None),
        lambda bundle: convert.validate(None),
        lambda bundle: convert.audit(bundle, bundle),
        lambda bundle: convert.audit("a\0b"),
        lambda bundle: convert.export(),
        lambda bundle: convert.optimize(bundle / "model.onnx", fp61=True),
    ],
)
def test_a_bad_call_is_bad_input(bundle, call):
    with pytest.raises(convert.BadInputError):
        call(bundle)


def test_a_full_disk_is_a_missing_requirement(workdir, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(convert.MissingRequirementError, match="disk is full"):
        optimize(workdir, small_cnn())


def test_an_error_of_the_callers_own_comes_back_as_it_is(workdir):
    def stop(stage):
        raise TimeoutError(stage.name)

    with pytest.raises(TimeoutError, match="load"):
        optimize(workdir, small_cnn(), progress=stop)


@pytest.mark.parametrize("name", ["export", "optimize", "validate", "audit", "doctor"])
def test_a_command_has_the_flag_of_each_of_its_options(name):
    flags = {flag for parameter in cli.commands[name].params for flag in parameter.opts}
    declared = {flag for option in OPTIONS.values() if name in option.commands for flag in option.flags}
    assert declared and declared <= flags
