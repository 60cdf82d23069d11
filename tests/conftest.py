import json
import os
import random
import shutil
import subprocess
import sys
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings

from tests.amd.runtimes import amd_runtime
from tests.needs import missing

# A test may import ONNX Runtime or MLflow before convert does.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}

# Test processes that run side by side have a core each: more threads would only spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def seed_by_name(name):
    """A new layer draws its weights from a global generator. Keras takes its seeds from Python's."""
    seed = zlib.crc32(name.encode())
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


# Both, so that no draw depends on which tests a process has run before.
@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    seed_by_name(fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    seed_by_name(item.originalname)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, and leaves none behind."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CONVERT_CACHE_DIR", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def stand_in(monkeypatch):
    """Gives the interpreter of an AMD provider, and puts the stand-in libraries on the path."""

    def prepare(provider):
        runtime = amd_runtime(provider)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(runtime.libraries))
        return runtime

    return prepare


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current folder, so that `artifacts/` and `./recipes` are the test's own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(workdir, capfd):
    """The command line in this process, which spares each test the import of PyTorch."""
    from convert.cli.main import cli

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli([str(argument) for argument in arguments], prog_name="convert")
        return Outcome(stop.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def process(workdir):
    """The command line as users start it."""

    def run(*arguments, **options):
        line = [sys.executable, "-m", "convert", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, **options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def needs_hub():
    from convert.errors import MissingRequirementError
    from convert.sources.hub import find_on_hub

    def check(reference):
        try:
            find_on_hub(reference, ("model.safetensors",), "")
        except MissingRequirementError as error:
            missing(f"the Hugging Face hub is unreachable: {error.cause}")

    return check
