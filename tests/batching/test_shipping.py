"""What a cluster's node gets."""

import pytest

import convert
from convert.batching import shipping
from convert.batching.jobs import expand
from tests.models import optimize, small_cnn


def packed(workdir, source, **options):
    job, parcel = shipping.pack(expand([source], [], [], options)[0])
    return job.recipe, sorted(name.removeprefix(f"{shipping.from_root(workdir)}/") for name in parcel)


def write(workdir, *names):
    for name in names:
        (workdir / name).parent.mkdir(parents=True, exist_ok=True)
        (workdir / name).write_text("x")


def test_code_goes_with_its_folder_but_without_by_products(workdir):
    write(
        workdir,
        "src/net.py",
        "src/data/w.bin",
        "src/.env",
        "src/venv/pyvenv.cfg",
        "src/__pycache__/a",
        "other",
    )
    optimize(workdir, small_cnn(), output="src/bundle")
    recipe, names = packed(workdir, f"{workdir}/src/net.py:build")
    assert (recipe.source, names) == ("./src/net.py:build", ["src/data/w.bin", "src/net.py"])


def test_paths_mean_the_same_on_the_node(workdir, monkeypatch):
    write(workdir, "model/config.json", "w", "photos/a.jpg", "here/labels.txt")
    monkeypatch.chdir(workdir / "here")
    options = {"weights": workdir / "w", "samples": "../photos", "labels": "labels.txt"}
    recipe, names = packed(workdir, f"hf:{workdir}/model", **options)
    assert (recipe.source, recipe.weights, str(recipe.samples)) == ("hf:./../model", "./../w", "../photos")
    assert names == ["here/labels.txt", "model/config.json", "photos/a.jpg", "w"]


def test_a_folder_past_the_limit_is_refused_before_it_is_read(workdir):
    write(workdir, "net.py")
    with (workdir / "huge.bin").open("wb") as file:
        file.truncate(shipping.MOST_CODE_BYTES)
    with pytest.raises(convert.BadInputError, match="more than 1 GB"):
        packed(workdir, "net.py:build")
