import subprocess
import sys
from pathlib import Path

import pytest

from convert.errors import BadInputError
from convert.precision import FP16
from convert.targets import installed
from convert.targets.fp16 import lacks_half
from convert.targets.registry import TARGETS, get_target
from convert.targets.tables import cpu_kernels, listed_operators, read_table, rocm_kernels

AMD_HOME, OTHER_HOME = "https://onnxruntime.ai", "https://example.com/builds"


def test_an_unknown_target_gets_a_suggestion():
    with pytest.raises(BadInputError, match=r"Did you mean rocm-6\.4"):
        get_target("rocm6.4")


def test_the_registry_imports_neither_onnx_nor_the_tables():
    code = (
        "import sys, convert.targets.registry; print({'onnx', 'convert.targets.tables'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("package", "version", "home", "target"),
    [
        ("onnxruntime", "1.23.2", AMD_HOME, "ort-1.27-migraphx"),
        ("onnxruntime_rocm", "1.17.0", AMD_HOME, "rocm-6.0"),
        ("onnxruntime_rocm", "1.21.0", AMD_HOME, "rocm-6.4"),
        ("onnxruntime_rocm", "1.22.1", AMD_HOME, "rocm-7.0"),
        ("onnxruntime_rocm", "1.22.2.post3", OTHER_HOME, "ort-1.22-rocm"),
        ("onnxruntime_migraphx", "1.23.1", AMD_HOME, "rocm-7.1"),
        ("onnxruntime_migraphx", "1.23.2", AMD_HOME, "rocm-7.2"),
        ("onnxruntime_migraphx", "1.23.2", OTHER_HOME, "ort-1.23-migraphx"),
        ("onnxruntime_migraphx", "1.25.0", AMD_HOME, "ort-1.27-migraphx"),
        ("onnxruntime_ep_migraphx", "1.0.0+rocm10.0.0", AMD_HOME, "plugin"),
        ("onnxruntime_ep_migraphx", "0.0.0", AMD_HOME, "ort-1.27-migraphx"),
    ],
)
def test_the_default_is_the_installed_runtime(package, version, home, target, tmp_path, monkeypatch):
    folder = tmp_path / f"{package}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {package}\nVersion: {version}\nHome-page: {home}\n")
    (tmp_path / "version").write_text("6.0.2-115\n")
    monkeypatch.setattr(installed, "ROCM_VERSION_FILE", tmp_path / "version")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert get_target(None).name == target


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_has_its_tables(target):
    assert cpu_kernels(target, "Conv")
    assert bool(rocm_kernels(target, "Conv")) == ("rocm" in target.providers)
    assert ("Conv" in listed_operators(target)) == ("migraphx" in target.providers)


def test_every_table_states_its_origin():
    names = [file.stem for file in Path(installed.__file__).with_name("data").glob("*.json")]
    assert names
    assert all(read_table(name)["source"] for name in names)


@pytest.mark.parametrize(
    ("target", "op", "lacks"),
    [
        ("ort-1.22-rocm", "EyeLike", True),
        ("ort-1.22-rocm", "Conv", False),
        ("ort-1.22-rocm", "GridSample", False),  # it has no kernel in FP32 either
        ("rocm-6.4", "EyeLike", False),  # MIGraphX takes it
        ("ort-1.27-migraphx", "EyeLike", False),
    ],
)
def test_which_operators_lack_fp16(target, op, lacks):
    assert lacks_half(TARGETS[target], FP16, op, "", 17) == lacks
