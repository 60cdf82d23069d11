"""A real Triton server reads each kind of configuration. It has no ONNX back end, so it loads none."""

import re
import subprocess
import sys
import zipfile

import pytest

import convert
from tests.deployment.bundles import KINDS, bundle_of_kind

pytestmark = pytest.mark.slow

NO_BACK_END = "unable to find backend library for backend 'onnxruntime'"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, "nvidia-pytriton==0.7.0"]
    subprocess.run(download, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    (program := folder / "pytriton/tritonserver/bin/tritonserver").chmod(0o755)
    return program


def complaints(server, repository):
    """For each model. It exits as soon as one cannot be loaded, before it listens anywhere."""
    line = [server, "--model-repository", repository, "--backend-directory", server.parents[1] / "backends"]
    line += [
        "--allow-metrics=false",
        "--allow-grpc=false",
        "--http-address=127.0.0.1",
        "--exit-timeout-secs=1",
    ]
    log = subprocess.run(
        [*line, "--disable-auto-complete-config"], capture_output=True, text=True, timeout=60
    ).stderr
    return dict(re.findall(r"(?:failed to load|Poll failed for model directory) '([^']+)'([ :].*)", log))


def test_each_configuration_is_accepted_up_to_the_missing_back_end(workdir, server):
    for kind in KINDS:
        convert.package(bundle_of_kind(workdir, kind), format="triton", output="models")
    said = complaints(server, "models")
    assert len(said) == len(KINDS) + 1 and all(NO_BACK_END in each for each in said.values()), said
    config = workdir / "models/open/config.pbtxt"
    config.write_text(config.read_text().replace("[6, 4]", "[6, 0]"))
    assert NO_BACK_END not in complaints(server, "models")["open"]
