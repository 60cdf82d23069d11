"""PYTHON launch.py FOLDER: carries out the job in FOLDER/request.json."""

import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    # As a package of its own: neither this folder nor convert's may hide that interpreter's packages.
    here = str(Path(__file__).resolve().parent)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    package = sys.modules["convert_child"] = types.ModuleType("convert_child")
    package.__path__ = [here]
    importlib.import_module("convert_child.jobs").main(Path(sys.argv[1]))
