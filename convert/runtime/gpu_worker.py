"""Runs a model on AMD's providers, in a process of its own: a fault on the GPU ends the process.

    PYTHON gpu_worker.py MODEL FOLDER PROVIDER...

Reads FOLDER/in-N.npz and writes FOLDER/out-N.npz and FOLDER/result.json. It runs under the
interpreter given with --runtime, so it needs only numpy and onnxruntime, and no Python newer than 3.8.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

_NUMPY_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(string)": object}


def run_session(session: Any, feed: Any) -> dict[str, np.ndarray]:
    """Outputs by name. The members of a sequence become `NAME[0]`, `NAME[1]`, …"""
    with np.errstate(over="ignore"):
        typed = {
            port.name: np.asarray(feed[port.name], _NUMPY_TYPES.get(port.type))
            for port in session.get_inputs()
        }
    outputs = {}
    for port, value in zip(session.get_outputs(), session.run(None, typed)):  # noqa: B905
        members = {f"{port.name}[{i}]": v for i, v in enumerate(value)} if isinstance(value, list) else {}
        for name, member in (members or {port.name: [] if value is None else value}).items():
            array = np.asarray(
                [member[key] for key in sorted(member)] if isinstance(member, dict) else member
            )
            outputs[name] = array.astype(str) if array.dtype == object else array
    return outputs


def _observe(model: str, folder: Path, wanted: list[str]) -> dict[str, Any]:
    import onnxruntime as ort

    providers = [name for name in wanted if name in ort.get_available_providers()]
    if not providers:
        return {"unavailable": f"ONNX Runtime {ort.__version__} was built without it"}
    try:
        session = ort.InferenceSession(
            model, providers=[*providers, "CPUExecutionProvider"], enable_fallback=0
        )
        session.disable_fallback()
        # A provider whose libraries are missing is dropped without an exception.
        loaded = [name for name in providers if name in session.get_providers()]
        if not loaded:
            return {"unavailable": "it did not load, and the session fell back to the CPU"}
        names = []
        for index in range(len(list(folder.glob("in-*.npz")))):
            outputs = run_session(session, np.load(folder / f"in-{index}.npz"))
            np.savez(folder / f"out-{index}.npz", *outputs.values())
            names.append(list(outputs))
    except Exception as error:
        return {"error": " ".join(str(error).split())[-300:]}
    return {"providers": loaded, "names": names, "version": ort.__version__}


if __name__ == "__main__":
    exchange = Path(sys.argv[2])
    (exchange / "result.json").write_text(json.dumps(_observe(sys.argv[1], exchange, sys.argv[3:])))
