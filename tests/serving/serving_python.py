"""Runs a serving program with only the packages that serving needs."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_NEEDED = (
    *("convert", "msgspec", "numpy", "PIL", "rich", "onnxruntime", "tokenizers", "typing_extensions"),
    *("soundfile", "soxr", "cffi", "_cffi_backend", "_soundfile", "_soundfile_data"),
)


def served(script, python=None):
    """Its standard output. Another `python` brings its own numpy and ONNX Runtime."""
    with tempfile.TemporaryDirectory() as folder:
        for name in set(_NEEDED) - ({"numpy", "onnxruntime"} if python else set()):
            spec = importlib.util.find_spec(name)
            place = Path(next(iter(spec.submodule_search_locations or [spec.origin])))
            for each in (place, place.with_name(f"{name.replace('PIL', 'pillow')}.libs")):
                Path(folder, each.name).symlink_to(each)
        start = [python] if python else [sys.executable, "-S"]
        line = [*start, "-c", f"import convert\n{textwrap.dedent(script)}"]
        done = subprocess.run(line, env=os.environ | {"PYTHONPATH": folder}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
