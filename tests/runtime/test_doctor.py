"""System trees are laid out as the kernel and ROCm's packages lay them out. They are written by hand."""

import os
import shlex
import subprocess
import sys

import pytest

import convert
from convert.recipe.load import settings_from
from convert.runtime.doctor.examine import examine, read_off, software_of
from convert.runtime.doctor.machine import Account, Machine
from convert.runtime.doctor.releases import runtime_command
from convert.runtime.doctor.trials import check_libraries
from convert.targets.installed import Package
from tests.amd.real_migraphx import computing_python
from tests.amd.runtimes import amd_runtime, oldest_runtime
from tests.runtime.test_providers import without_rocm

AMD_HOME = "https://onnxruntime.ai"
FOR_6_4 = Package("onnxruntime-rocm", "1.21.0", AMD_HOME)
WHEEL_FOR_6_4_1 = (
    "https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1/"
    "onnxruntime_rocm-1.21.0-cp312-cp312-manylinux_2_28_x86_64.whl"
)
MANYLINUX = "manylinux_2_27_x86_64.manylinux_2_28_x86_64"
GFX1100, GFX1032, GFX1036 = 110000, 100302, 100306


def machine(root, *targets, rocm="6.4.1", member=True, logged_in=True, files=None, **environment):
    """The device files belong to whoever runs the tests, so that group is the tree's `render`."""
    tree = {"etc/group": f"video:x:44044:\nrender:x:{os.getegid()}:{'mlops' * member}\n"}
    if targets:
        tree |= {"sys/module/amdgpu/initstate": "live\n", "dev/kfd": "", "dev/dri/renderD128": ""}
    for node, target in enumerate((0, *targets) if targets else ()):
        tree[f"sys/class/kfd/kfd/topology/nodes/{node}/properties"] = (
            f"cpu_cores_count {0 if target else 32}\nsimd_count {192 if target else 0}\nmem_banks_count 1\n"
            f"wave_front_size 32\ngfx_target_version {target}\nvendor_id {4098 if target else 0}\n"
        )
    tree |= {"opt/rocm/.info/version": f"{rocm}-83\n"} if rocm else {}
    for name, text in (tree | (files or {})).items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
    groups = {os.getegid()} if member and logged_in else set()
    return Machine(root, environment, Account("mlops", groups, lambda path: path.stat().st_gid in groups))


def troubles(found, *packages, python="3.12.3"):
    """Each finding that is not `ok`, by its code."""
    packages = list(packages or [FOR_6_4])
    findings = read_off(
        found, software_of(found, "/srv/env/bin/python", python, packages), packages[0].version
    )
    return {each.code: each for each in findings if each.level != "ok"}


def only(found, *packages, **options):
    (finding,) = troubles(found, *packages, **options).values()
    assert subprocess.run(["bash", "-n", "-c", finding.fix]).returncode == 0
    return finding.level, finding.code, finding.fix.partition("  #")[0]


def test_a_healthy_gfx1100(tmp_path):
    found = machine(tmp_path, GFX1100)
    packages = [FOR_6_4, Package("torch", "2.8.0+rocm6.4"), Package("tensorflow-rocm", "2.18.1")]
    findings = list(read_off(found, software_of(found, "python", "3.12.3", packages), "1.21.0"))
    assert [(each.level, each.code) for each in findings] == [
        ("ok", code) for code in ("driver", "access", "gpu", "rocm", "runtime", "pytorch", "tensorflow")
    ]
    assert findings[2].detail == "GPU 0, gfx1100, is supported by ROCm 6.4.1."


def test_a_gfx1032_needs_an_override_which_is_suggested_and_never_set(tmp_path):
    found = machine(tmp_path, GFX1032)
    assert only(found) == ("error", "override-needed", "export HSA_OVERRIDE_GFX_VERSION=10.3.0")
    assert "HSA_OVERRIDE_GFX_VERSION" not in {*found.environment, *os.environ}
    assert not troubles(machine(tmp_path, GFX1032, HSA_OVERRIDE_GFX_VERSION="10.3.0"))


@pytest.mark.parametrize(
    ("target", "value", "fix"),
    [
        (GFX1032, "11.0.0", "export HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (GFX1032, "gfx1030", "export HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (GFX1100, "10.3.0", "unset HSA_OVERRIDE_GFX_VERSION"),
    ],
)
def test_a_wrong_override(tmp_path, target, value, fix):
    assert only(machine(tmp_path, target, HSA_OVERRIDE_GFX_VERSION=value)) == ("error", "override-wrong", fix)


def test_an_integrated_gpu_beside_a_supported_one_gets_an_override_of_its_own(tmp_path):
    fix = "export HSA_OVERRIDE_GFX_VERSION_2=10.3.0"
    assert only(machine(tmp_path, GFX1100, GFX1036)) == ("warning", "override-needed", fix)
    assert (
        troubles(machine(tmp_path, GFX1100, GFX1036, HIP_VISIBLE_DEVICES="1"))["override-needed"].level
        == "error"
    )


@pytest.mark.parametrize(("number", "name"), [(90010, "gfx90a"), (90402, "gfx942"), (100301, "gfx1031")])
def test_the_name_of_a_target(tmp_path, number, name):
    assert [gpu.gfx for gpu in machine(tmp_path, number).gpus()] == [name]


def test_a_gpu_that_a_later_release_supports(tmp_path):
    assert "ROCm 7.0" in troubles(machine(tmp_path, 90500))["gpu-unsupported"].fix
    assert "device-gfx1151]==10.1.0" in troubles(machine(tmp_path, 110501))["gpu-unsupported"].fix


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"member": False}, "sudo usermod -a -G render,video mlops"),
        ({"logged_in": False}, "newgrp render"),
        ({"member": False, "files": {".dockerenv": ""}}, f"--group-add {os.getegid()} IMAGE"),
    ],
)
def test_a_user_outside_the_render_group(tmp_path, options, fix):
    level, code, command = only(machine(tmp_path, GFX1100, **options))
    assert (level, code, command.endswith(fix)) == ("error", "no-access", True)


def test_a_container_without_the_devices(tmp_path):
    level, code, fix = only(machine(tmp_path, GFX1100, files={".dockerenv": "", "dev/kfd": None}))
    assert (level, code, "--device=/dev/kfd --device=/dev/dri" in fix) == ("error", "device-missing", True)


@pytest.mark.parametrize("value", ["1", "-1", "first"])
def test_a_variable_that_hides_every_gpu(tmp_path, value):
    found = machine(tmp_path, GFX1100, HIP_VISIBLE_DEVICES=value)
    assert only(found) == ("error", "gpus-hidden", "unset HIP_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("wheel", "level"),
    [
        (Package("onnxruntime-migraphx", "1.27.1", AMD_HOME), "error"),
        (Package("onnxruntime-rocm", "1.22.1", AMD_HOME), "error"),
        (Package("onnxruntime-rocm", "1.19.0", AMD_HOME), "warning"),
    ],
)
def test_a_runtime_for_another_release(tmp_path, wheel, level):
    found, code, fix = only(machine(tmp_path, GFX1100), wheel)
    assert (found, code) == (level, "runtime-mismatch")
    assert fix.endswith(f"&& /srv/env/bin/python -m pip install {WHEEL_FOR_6_4_1}")


def test_frameworks_for_another_release(tmp_path):
    packages = [FOR_6_4, Package("torch", "2.5.1+rocm6.2"), Package("tensorflow-rocm", "2.14.0.600")]
    found = troubles(machine(tmp_path, GFX1100), *packages)
    assert found["pytorch-mismatch"].fix.endswith("/whl/rocm6.4")
    assert "tensorflow-rocm==2.18.1" in found["tensorflow-mismatch"].fix


@pytest.mark.parametrize(
    ("rocm", "python", "words"),
    [
        (
            (6, 1, 2),
            "3.8.10",
            [
                "pip<24.1",
                "rocm-rel-6.1/onnxruntime_rocm-inference-1.17.0-cp38-cp38-linux_x86_64.whl",
                "numpy<2",
            ],
        ),
        (
            (6, 3, 3),
            "3.11.7",
            ["python3.12", "rocm-rel-6.3.1/onnxruntime_rocm-1.19.0-cp312-cp312-linux_x86_64.whl"],
        ),
        ((7, 2, 4), "3.10.1", [f"7.2.4/onnxruntime_migraphx-1.23.2-cp310-cp310-{MANYLINUX}.whl"]),
        ((10, 1, 0), "3.12.0", ["onnxruntime==1.29.0", "onnxruntime-ep-migraphx==1.0.0+rocm10.1.0"]),
    ],
)
def test_each_release_has_its_own_wheel(rocm, python, words):
    command = shlex.split(runtime_command(rocm, "/my env/python", python), comments=True)
    assert [word for word in words if not any(part.endswith(word) for part in command)] == []


def test_variables_that_do_nothing_or_change_results(tmp_path):
    names = [
        "ORT_ROCM_VERBOSE_LEVEL",
        "ORT_ROCM_MEM_LIMIT",
        "ORT_MIGRAPHX_SAVE_COMPILED_MODEL",
        "ORT_MIGRAPHX_FP16",
    ]
    for name in names:
        assert only(machine(tmp_path, GFX1100, **{name: "1"})) == (
            "warning",
            "variable-ignored",
            f"unset {name}",
        )
    assert only(machine(tmp_path, GFX1100, ORT_MIGRAPHX_FP16_ENABLE="1"))[1] == "variable-changes-results"
    assert not troubles(machine(tmp_path, GFX1100, ORT_MIGRAPHX_FP16_ENABLE="0"))


@pytest.mark.parametrize(
    ("name", "is_plugin", "code"),
    [
        ("ORT_MIGRAPHX_MODEL_CACHE_PATH", False, "variable-shares-cache"),
        ("ORT_MIGRAPHX_CACHE_DIR", True, "variable-shares-cache"),
        ("ORT_MIGRAPHX_MODEL_CACHE_PATH", True, "variable-ignored"),
        ("ORT_MIGRAPHX_CACHE_DIR", False, "variable-ignored"),
    ],
)
def test_a_cache_variable_is_explained_and_never_recommended(tmp_path, name, is_plugin, code):
    found = machine(tmp_path, GFX1100, **{name: "/cache"})
    *_, last = read_off(found, software_of(found, "python", "3.12", []), "1.23.2", is_plugin=is_plugin)
    assert (last.level, last.code, last.fix.partition("  #")[0]) == ("warning", code, f"unset {name}")


@pytest.mark.parametrize("folder", ["core", "core-10.1"])
def test_rocm_10_from_packages_is_found_beside_a_leftover(tmp_path, folder):
    files = {f"opt/rocm/{folder}/.info/version": "10.1.0", "opt/rocm-7.2.4/.info/version": "7.2.4"}
    found = machine(tmp_path, GFX1100, rocm=None, files=files)
    assert not troubles(found, Package("onnxruntime-ep-migraphx", "1.0.0+rocm10.1.0"))


def test_the_fix_for_a_plugin_on_an_older_release_removes_the_plugin(tmp_path):
    _, code, fix = only(machine(tmp_path, GFX1100, rocm="7.2.4"), Package("onnxruntime-ep-migraphx", "1.0.0"))
    assert code == "runtime-mismatch" and "onnxruntime-ep-migraphx" in fix.partition("&&")[0]


@pytest.mark.parametrize(
    ("rocm", "phrases"),
    [
        (
            "7.14.1",
            [
                "repo.amd.com/rocm/whl-multi-arch/",
                "torch[device-gfx942]==2.12.0+rocm7.14.1",
                "migraphx_libs-2.16.0",
            ],
        ),
        ("10.0.0", ["migraphx==2.17.0+rocm10.0.0", "ln -sf libonnxruntime.so.1.29.0", "$site/migraphx_libs"]),
        (
            "10.1.0",
            [
                "stable.repo.amd.com/rocm/whl-next/ 'torch[device-gfx942]==",
                "migraphx-libs==2.18.0+rocm10.1.0",
            ],
        ),
    ],
)
def test_the_commands_for_a_rocm_that_pip_has_installed(tmp_path, rocm, phrases):
    packages = FOR_6_4, Package("rocm-sdk-core", rocm), Package("torch", "2.8.0")
    fixes = "\n".join(
        it.fix for it in troubles(machine(tmp_path, 90402, rocm=None), *packages, python="3.9.2").values()
    )
    assert [
        each for each in (*phrases, f"'rocm[libraries,device-gfx942]=={rocm}'") if each not in fixes
    ] == []
    assert subprocess.run(["bash", "-n", "-c", fixes]).returncode == 0


def test_a_gfx1101_is_supported_from_6_4_2_on(tmp_path):
    assert list(troubles(machine(tmp_path, 110001))) == ["override-needed"]
    assert not troubles(machine(tmp_path, 110001, rocm="6.4.2"))


def test_no_gpu_and_a_gpu_without_its_driver(tmp_path):
    assert only(machine(tmp_path, rocm=None))[:2] == ("error", "no-gpu")
    card = {
        f"sys/bus/pci/devices/0000:03:00.0/{name}": f"{value}\n"
        for name, value in (("vendor", "0x1002"), ("class", "0x030000"))
    }
    assert only(machine(tmp_path, files=card))[:2] == ("error", "driver-not-loaded")


def examined(found, python):
    result = examine(settings_from({"runtime": python}), machine=found)
    return result, {each.code: each for each in result.findings if each.level == "error"}


def test_wsl_is_judged_by_its_inference(tmp_path):
    found = machine(tmp_path, rocm="7.1.0", files={"dev/dxg": ""})
    assert examined(found, computing_python())[0].passed
    assert list(examined(found, sys.executable)[1]) == ["no-amd-provider"]


def test_a_passing_inference_outranks_the_table_of_gpus(tmp_path):
    result, _ = examined(machine(tmp_path, GFX1032, rocm="7.1.0"), computing_python())
    assert result.passed and [it.level for it in result.findings if it.code == "override-needed"] == [
        "warning"
    ]


@without_rocm
def test_a_plugins_own_libraries_are_checked(tmp_path):
    library = amd_runtime("migraphx").packages / "onnxruntime/capi/libonnxruntime_providers_migraphx.so"
    found = machine(tmp_path, GFX1100, rocm="10.1.0", files={"opt/rocm/lib/libamdhip64.so.7": ""})
    facts = {"folder": str(tmp_path), "plugin_libraries": [library]}
    (finding,) = check_libraries("migraphx", facts, found, software_of(found, "python", "3.12", []))
    assert "migraphx-libs==2.18.0" in finding.fix and "amdrocm-migraphx" in finding.fix


def test_wheels_installed_over_each_other(tmp_path, monkeypatch):
    for name, version in (("onnxruntime", "1.20.1"), ("onnxruntime_rocm", "1.21.0")):
        (folder := tmp_path / f"site/{name}-{version}.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    clash = examined(machine(tmp_path, GFX1100), sys.executable)[1]["runtimes-clash"]
    assert clash.detail == "onnxruntime 1.20.1 and onnxruntime-rocm 1.21.0 are installed over each other."
    assert "rocm-rel-6.4.1/onnxruntime_rocm-1.21.0" in clash.fix


def test_a_cpu_build_on_a_gpu_machine(tmp_path):
    result, errors = examined(machine(tmp_path, GFX1100, rocm="6.2.0"), oldest_runtime().python)
    assert (result.passed, list(errors), result.runtime["onnxruntime"]) == (
        False,
        ["no-amd-provider"],
        "1.17.0",
    )
    assert "rocm-rel-6.2/onnxruntime_rocm-1.18.0" in errors["no-amd-provider"].fix
    assert (result.findings[-1].level, result.findings[-1].code) == ("ok", "inference")


@without_rocm
@pytest.mark.parametrize(
    ("present", "fix"),
    [
        ([], "sudo apt install migraphx hip-runtime-amd"),
        (["libmigraphx_c.so.3", "libamdhip64.so.7"], "export LD_LIBRARY_PATH=/opt/rocm/lib"),
        (["libamdhip64.so.6"], "onnxruntime_migraphx-1.23.2"),
    ],
)
def test_libraries_that_a_provider_cannot_load(tmp_path, present, fix):
    found = machine(tmp_path, GFX1100, rocm="7.2.4", files={f"opt/rocm/lib/{name}": "" for name in present})
    ((code, finding),) = examined(found, amd_runtime("migraphx").python)[1].items()
    assert (code, finding.detail) == (
        "library-missing",
        "The migraphx provider cannot load libmigraphx_c.so.3, libamdhip64.so.7.",
    )
    assert fix in finding.fix


@pytest.mark.parametrize("provider", ["migraphx", "rocm"])
def test_a_provider_that_starts_but_computes_nothing_is_not_ready(tmp_path, stand_in, provider):
    result, errors = examined(machine(tmp_path, GFX1100, rocm="7.2.4"), stand_in(provider).python)
    assert (result.passed, list(errors)) == (False, ["inference-failed"])


def test_a_bare_interpreter(command, workdir):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    outcome = command("doctor", "--runtime", "bare", "--json")
    assert (outcome.code, outcome.json["passed"], outcome.json["findings"][-1]["code"]) == (
        3,
        False,
        "runtime-missing",
    )
    assert "Fix: " in command("doctor", "--runtime", "bare").out
    assert isinstance(convert.doctor(runtime="bare"), convert.DoctorResult)
