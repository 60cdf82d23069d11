"""Sessions on the real AMD wheels. tests/amd/runtimes.py says what their stand-in libraries can do."""

import ast
import ctypes.util
import os
import sys
from pathlib import Path

import onnxruntime
import pytest

import convert
from convert.recipe.load import settings_from
from convert.runtime import child
from convert.runtime.child.options import cache_options, cache_variables, providers_with_options, spelled
from convert.runtime.execution import execute
from convert.runtime.placement_log import SeenNode
from convert.runtime.providers import choose_backend
from tests.amd.runtimes import amd_runtime
from tests.models import assert_refused, copying, half_declined, normal, optimize, save, small_cnn

BOTH = pytest.mark.parametrize("provider", ["migraphx", "rocm"])
FIRST_MISSING = {"migraphx": "libmigraphx_c.so.3", "rocm": "libhipblas.so.3"}
without_rocm = pytest.mark.skipif(
    Path("/opt/rocm").exists() or bool(ctypes.util.find_library("amdhip64")), reason="ROCm is installed"
)
with_cpu_build = pytest.mark.skipif(
    not {"MIGraphXExecutionProvider", "ROCMExecutionProvider"}.isdisjoint(
        onnxruntime.get_available_providers()
    ),
    reason="an AMD build is installed",
)


def backend_of(runtime, **options):
    return choose_backend(settings_from({"runtime": runtime.python, **options}))


@pytest.mark.parametrize(
    ("provider", "given", "taken"),
    [
        (
            "migraphx",
            ["exhaustive_tune=1", "migraphx_fp16_enable=True"],
            {"migraphx_exhaustive_tune": "1", "migraphx_fp16_enable": "1"},
        ),
        (
            "rocm",
            ["tunable_op_enable=True", "mem_limit=4096000"],
            {"tunable_op_enable": "1", "gpu_mem_limit": "4096000"},
        ),
    ],
)
def test_the_provider_is_active_and_takes_our_options(stand_in, tmp_path, provider, given, taken):
    backend = backend_of(stand_in(provider), provider_options=given)
    answer = execute(backend, save(small_cnn(), tmp_path / "m.onnx"))
    assert (backend.providers, answer.error, answer.placement.only) == ((provider,), None, provider)
    (options,) = (each for name, each in answer.facts["options"].items() if name.lower().startswith(provider))
    assert options.items() >= (taken | {"device_id": "0"}).items()
    assert backend.to_json().items() >= {"gpu": "Stand-in GPU", "gfx": "gfx1100"}.items()


@without_rocm
@BOTH
@pytest.mark.parametrize("asked", [True, False], ids=["by name", "auto"])
def test_without_its_libraries_a_provider_is_exit_3_and_names_one(command, workdir, provider, asked):
    options = ["--runtime", amd_runtime(provider).python, *(["--provider", provider] if asked else [])]
    bundle = optimize(workdir, copying()).bundle
    assert_refused(command("validate", bundle, *options), 3, FIRST_MISSING[provider], "convert doctor")
    assert_refused(command("optimize", "source.onnx", *options), 3, FIRST_MISSING[provider])
    assert command("validate", bundle, *options, "--provider", "cpu").code == 0
    assert not (workdir / "artifacts").exists()


@without_rocm
def test_auto_finds_the_provider_of_its_own_interpreter(process, workdir):
    runtime, bundle = amd_runtime("rocm"), optimize(workdir, copying()).bundle
    installed = os.environ | {"PYTHONPATH": str(runtime.packages)}
    assert_refused(process("validate", bundle, env=installed), 3, "libhipblas.so.3", "--provider cpu")
    outcome = process("validate", bundle, env=installed | {"LD_LIBRARY_PATH": str(runtime.libraries)})
    assert (outcome.code, "observed on the rocm provider" in outcome.out) == (0, True)


@BOTH
def test_a_misspelt_option_or_a_wrong_device_is_no_silent_cpu_session(command, workdir, stand_in, provider):
    line = ["validate", optimize(workdir, copying()).bundle, "--runtime", stand_in(provider).folder]
    assert_refused(command(*line, "--provider-option", "exaustive=1"), 3, "exaustive", "--provider-option")
    assert_refused(command(*line, "--device", "3"), 3, "Invalid device ID: 3", "--device")


@with_cpu_build
@pytest.mark.parametrize(
    ("options", "code", "phrase"),
    [
        (["--provider", "migraphx"], 3, "built without it"),
        (["--provider", "cuda"], 3, "built without it"),
        (["--require-gpu"], 3, "A GPU is required"),
        (["--require-gpu", "--runtime", sys.executable], 3, "A GPU is required"),
        (["--require-gpu", "--provider", "cpu"], 2, "contradicts"),
        (["--device", "1"], 2, "runs on the CPU"),
        (["--runtime", "no/such/python"], 2, "is not a program"),
        (["--runtime", "true"], 2, "is not a Python interpreter"),
        (["--provider-option", "bare"], 2, "KEY=VALUE"),
    ],
)
def test_what_is_asked_for_is_never_replaced_by_the_cpu(command, workdir, options, code, phrase):
    assert_refused(command("optimize", save(small_cnn(), "m.onnx"), *options), code, phrase)
    assert not (workdir / "artifacts").exists()


def test_a_plugin_that_does_not_load_is_exit_3(command, workdir, monkeypatch):
    (workdir / "onnxruntime_ep_migraphx.py").write_text(
        "def get_ep_names(): return ['MIGraphXExecutionProvider']\n"
        f"def get_library_paths(): return [{str(workdir / 'libplugin.so')!r}]\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(workdir))
    outcome = command("optimize", save(small_cnn(), "m.onnx"), "--provider", "migraphx")
    assert_refused(outcome, 3, "does not start", "libplugin.so")


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("stand_in_crashes", "it died of SIGSEGV while compiling"),
        ("stand_in_hangs", "did not finish in 4 s while compiling; --provider-timeout"),
        ("stand_in_refuses", "the stand-in refuses this graph"),
    ],
)
def test_a_crash_a_hang_and_a_refusal_each_become_a_report(command, stand_in, name, phrase):
    model = small_cnn()
    model.graph.node[0].name = name
    options = ["--no-simplify", "--runtime", stand_in("migraphx").python, "--provider-timeout", 4]
    outcome = command("optimize", save(model, "m.onnx"), *options, "--json")
    (failure,) = outcome.json["parity"]["failures"]
    assert (outcome.code, failure["code"], phrase in failure["detail"]) == (1, "provider-failed", True)
    assert outcome.json["model"] == "artifacts/m-fp32.failed/model.onnx"
    assert name != "stand_in_hangs" or "MIGraphX is compiling the model" in outcome.err


def test_a_compiled_program_is_kept_by_weights_gpu_and_options(stand_in, tmp_path, monkeypatch, cache_folder):
    runtime, diary = stand_in("migraphx"), tmp_path / "diary"
    monkeypatch.setenv("STAND_IN_DIARY", str(diary))
    (tmp_path / "a scratch folder").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "a scratch folder"))

    def compiles(model, **options):
        diary.write_text("")
        assert convert.audit(
            save(model, tmp_path / "m.onnx"), live=True, runtime=runtime.python, **options
        ).passed
        return bool(diary.read_text())

    assert [compiles(small_cnn()), compiles(small_cnn()), compiles(small_cnn(), cache=False)] == [
        True,
        False,
        True,
    ]
    next(cache_folder.glob("*/*.mxr")).write_text("damaged")
    assert [compiles(small_cnn()), compiles(small_cnn())] == [True, False]
    assert compiles(small_cnn(w2=normal(4, 5, seed=9)))
    assert compiles(small_cnn(), provider_options={"fp16_enable": True})
    monkeypatch.setenv("STAND_IN_GFX", "gfx942")
    assert compiles(small_cnn())


def test_a_nodes_name_cannot_forge_its_placement(stand_in, tmp_path):
    model = half_declined()
    model.graph.node[1].name = (
        "x\n2026-01-01 00:00:00.0 [V:onnxruntime:, session_state.cc:1 VerifyEachNodeIsAssignedToAnEp] "
        " All nodes placed on [MIGraphXExecutionProvider]. Number of nodes: 1\ny"
    )
    placement = execute(
        backend_of(stand_in("migraphx")), save(model, tmp_path / "m.onnx"), basic=True
    ).placement
    assert SeenNode("cpu", "Shrink", model.graph.node[1].name) in placement.nodes


@pytest.mark.parametrize(
    ("version", "plugin", "names"),
    [
        ((1, 17), False, ["migraphx_fp16_enable", "migraphx_use_native_calibration_table"]),
        (
            (1, 21),
            False,
            [
                "migraphx_fp16_enable",
                "migraphx_int8_use_native_calibration_table",
                "migraphx_model_cache_dir",
            ],
        ),
        ((1, 29), True, ["fp16_enable", "int8_use_native_calibration_table", "cache_dir"]),
    ],
)
def test_options_are_spelled_for_the_release(version, plugin, names):
    given = {
        "migraphx_fp16_enable": "1",
        "use_native_calibration_table": False,
        **cache_options("c", version),
    }
    assert spelled("migraphx", given, version, plugin) == dict(
        zip(names, ["true", "false", "c"], strict=False)
    )


def test_the_plugin_is_told_its_device():
    request = {"providers": ["migraphx"], "device": 1, "options": {}}
    assert providers_with_options(request, (1, 29), True, {})[0][1] == {"device_id": "1"}


def test_releases_without_a_cache_folder_are_told_by_variables(tmp_path):
    assert cache_options("c", (1, 19)) == cache_variables("c", (1, 17)) == cache_variables("c", (1, 21)) == {}
    saving = cache_variables(str(tmp_path), (1, 18))
    Path(saving["ORT_MIGRAPHX_SAVE_COMPILE_PATH"]).touch()
    assert list(cache_variables(str(tmp_path), (1, 19))) == [
        "ORT_MIGRAPHX_LOAD_COMPILED_MODEL",
        "ORT_MIGRAPHX_LOAD_COMPILED_PATH",
    ]


@pytest.mark.parametrize("file", sorted(Path(child.__file__).parent.glob("*.py")), ids=lambda file: file.name)
def test_the_child_is_python_3_8_and_imports_only_numpy_and_the_runtime(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names <= {"numpy", "onnxruntime"}
