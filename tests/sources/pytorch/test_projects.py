"""A user's own files, as people have them."""

import hashlib
import http.server
import os
import sys
import threading
import zipfile

import numpy as np
import onnx
import pytest
import torch

import convert
from tests.models import LINEAR_NET

NET = """import torch, layers
def build():
    from parts.inner import width
    return torch.nn.Sequential(torch.nn.Linear(4, width), layers.Activation())
"""


def project(folder, activation, width):
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    (folder / "net.py").write_text(NET)
    for name, text in (
        ("layers.py", f"from torch.nn import {activation} as Activation"),
        ("parts/inner.py", f"width = {width}"),
    ):
        (folder / name).write_text(text)
        os.utime(folder / name, (1e9, 1e9))  # as after two edits within one second


def last_step(folder):
    result = convert.export(f"{folder}/net.py:build", inputs=["x:1x4"], simplify=False)
    return onnx.load(result.model).graph.node[-1].op_type, result.manifest["outputs"][0]["shape"][1]


def test_each_project_gets_its_own_helpers_as_they_are_now(workdir, monkeypatch):
    project(workdir / "a", "ReLU", 3)
    project(workdir / "b", "Tanh", 5)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(workdir / "a")
    __import__("layers")  # by the caller, which leaves bytecode too
    assert [last_step(name) for name in "ba"] == [("Tanh", 5), ("Relu", 3)]
    project(workdir / "a", "Tanh", 7)
    assert last_step("a") == ("Tanh", 7)


@pytest.mark.parametrize("package", [b"numpy.core", b"numpy._core"])
def test_a_checkpoint_with_a_scalar_of_either_numpy_loads(workdir, package):
    (workdir / "net.py").write_text(LINEAR_NET)
    exec(LINEAR_NET, scope := {})
    torch.save(
        {"state_dict": scope["build"]().state_dict(), "best": np.float64(0.9), "n": np.int32(3)}, "new.pt"
    )
    with zipfile.ZipFile("new.pt") as old, zipfile.ZipFile("saved.pt", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b"numpy._core", b"numpy.core").replace(b"numpy.core", package)
            )
    assert convert.export("net.py:build", weights="saved.pt", inputs=["x:1x4"]).passed


def test_torchscript_that_writes_a_file_needs_trust(workdir):
    class Net(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.define("def forward(self, x):\n    torch.save(x, 'marker')\n    return x * 2\n")

    Net().save("net.pt")
    with pytest.raises(convert.BadInputError, match=r"writes files.*--trust-code"):
        convert.export("net.pt", inputs=["x:1x4"])
    assert not (workdir / "marker").exists()


def test_torchscript_with_numbered_layers_needs_none(workdir):
    inner = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.nn.Tanh())
    for save in (torch.jit.script(inner), torch.jit.trace(inner, torch.zeros(1, 4))):
        save.save("net.pt")
        assert convert.export("net.pt", inputs=["x:1x4"]).passed


COMMIT = "a" * 40


@pytest.fixture
def own_hub(workdir):
    """A hub on this machine, with one small model. It answers its first `busy` requests with 429."""
    import transformers

    folder, state = workdir / "served", {"busy": 0}
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=7, **sizes)).save_pretrained(folder)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "of"]
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(folder)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.rpartition("/")[2]
            state["busy"] -= 1
            body = (
                file.read_bytes()
                if state["busy"] < 0 and "/resolve/" in self.path and file.is_file()
                else None
            )
            self.send_response(429 if state["busy"] >= 0 else 404 if body is None else 200)
            headers = {
                "X-Repo-Commit": COMMIT,
                "ETag": hashlib.sha1(body or b"").hexdigest(),
                "Content-Length": len(body or b""),
            }
            headers |= (
                {"X-Error-Code": "EntryNotFound"}
                if body is None and state["busy"] < 0
                else {"Retry-After": 0}
            )
            for key, value in headers.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write((body or b"") * (self.command == "GET"))

        do_GET = do_HEAD

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        variables = {
            "HF_ENDPOINT": address,
            "HF_HUB_CACHE": str(workdir / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        yield state, os.environ | variables | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        server.shutdown()


@pytest.mark.slow
def test_a_busy_hub_is_asked_again_and_a_partly_cached_model_is_completed(own_hub, process, workdir):
    state, environment = own_hub
    state["busy"] = 2
    line = ["export", f"hf:own/model@{COMMIT}", "--no-simplify"]
    first = process(*line, env=environment)
    assert first.code == 0, first.err
    for file in (workdir / "hub").glob("*/snapshots/*/tokenizer*"):
        file.unlink()
    second = process(*line, env=environment)
    assert second.code == 0, second.err
    assert list((workdir / "hub").glob("*/snapshots/*/tokenizer.json"))


def test_a_file_that_the_users_code_leaves_open_is_written(process, workdir):
    (workdir / "net.py").write_text(f'{LINEAR_NET}\nlog = open("log.txt", "w")\nlog.write("built")\n')
    assert process("export", "net.py:build", "--input", "x:1x4", "--no-simplify").code == 0
    assert (workdir / "log.txt").read_text() == "built"
