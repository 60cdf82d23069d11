"""What belongs to each ROCm release: AMD's wheel, the supported GPUs, and the frameworks' builds.

From the MIGraphX provider's page in onnxruntime/onnxruntime-ep-amdgpu, and AMD's compatibility matrices.
"""

import shlex
from dataclasses import dataclass

Release = tuple[int, ...]

_WHEELS = "https://repo.radeon.com/rocm/manylinux/rocm-rel-"
_FRAMEWORKS = "https://rocm.frameworks.amd.com/whl-multi-arch"
_INDEX = "https://stable.repo.amd.com/rocm/{}/whl-next/"
_PLAIN, _MANY = "linux_x86_64", "manylinux_2_27_x86_64.manylinux_2_28_x86_64"
RUNTIMES = (
    *("onnxruntime", "onnxruntime-gpu", "onnxruntime-migraphx"),
    *("onnxruntime-openvino", "onnxruntime-rocm", "onnxruntime-training"),
)
_PLUGINS = ("onnxruntime-ep-amdgpu", "onnxruntime-ep-migraphx")
FIRST_BY_PIP, FIRST_WITH_PLUGIN = (7, 14), (10,)
_MIGRAPHX_WHEELS = {(7, 14): "2.16.0", (10, 0): "2.17.0", (10, 1): "2.18.0", (10, 2): "2.19.0"}
_PYTORCH_WHEELS = {(7, 14): ("2.12.0", "0.27.0"), (10, 1): ("2.13.0", "0.28.0")}


@dataclass(frozen=True)
class Wheel:
    name: str
    pythons: tuple[str, ...]
    platform: str = _MANY


_ROCM, _MIGRAPHX, _NEWER = "onnxruntime_rocm", "onnxruntime_migraphx", ("3.10", "3.12")
_BY_RELEASE = {
    (6, 0, 2): Wheel(f"{_ROCM}-inference-1.17.0", ("3.10",), _PLAIN),
    (6, 1, 0): Wheel(f"{_ROCM}-inference-1.17.0", ("3.8", "3.10"), _PLAIN),
    (6, 1, 3): Wheel(f"{_ROCM}-1.17.0", ("3.10",), _PLAIN),
    (6, 2, 0): Wheel(f"{_ROCM}-1.18.0", ("3.8", "3.10"), _PLAIN),
    **{(6, 2, patch): Wheel(f"{_ROCM}-1.18.0", ("3.10",), _PLAIN) for patch in (3, 4)},
    **{(6, 3, patch): Wheel(f"{_ROCM}-1.19.0", _NEWER, _PLAIN) for patch in (0, 1)},
    (6, 4, 0): Wheel(f"{_ROCM}-1.21.0", _NEWER, _PLAIN),
    (6, 4, 1): Wheel(f"{_ROCM}-1.21.0", ("3.9", *_NEWER), "manylinux_2_28_x86_64"),
    **{(6, 4, patch): Wheel(f"{_ROCM}-1.21.0", ("3.9", *_NEWER)) for patch in (2, 3, 4)},
    (7, 0, 0): Wheel(f"{_ROCM}-1.22.1", _NEWER),
    **{(7, 1, patch): Wheel(f"{_MIGRAPHX}-1.23.1", _NEWER) for patch in (0, 1)},
    **{(7, 2, patch): Wheel(f"{_MIGRAPHX}-1.23.2", _NEWER) for patch in range(5)},
    (7, 14, 0): Wheel(f"{_MIGRAPHX}-1.23.2+rocm7.14.0", ("3.10", "3.11", "3.12", "3.13", "3.14")),
    (7, 14, 1): Wheel(f"{_MIGRAPHX}-1.23.2+rocm7.14.1", ("3.12",)),
    **{(10, minor, 0): Wheel("", ("3.12",)) for minor in (1, 2)},
    (10, 0, 0): Wheel("", ("3.12", "3.14")),
}
_INSTINCT, _RDNA = {"gfx942", "gfx950"}, {"gfx1100", "gfx1101", "gfx1102", "gfx1200", "gfx1201"}
_ROCM_6 = {"gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100"}
_ROCM_10_1 = _INSTINCT | _RDNA | {"gfx90a", "gfx1150", "gfx1151", "gfx1152", "gfx1153"}
_GPUS_FROM = {
    (6, 0): _ROCM_6,
    (6, 4, 1): _ROCM_6 | {"gfx1200", "gfx1201"},
    (6, 4, 2): _ROCM_6 | {"gfx1200", "gfx1201", "gfx1101"},
    (7, 0): _ROCM_6 | {"gfx1200", "gfx1201", "gfx950", "gfx1101"},
    (7, 14): _INSTINCT,
    (10, 0): _INSTINCT | _RDNA,
    (10, 1): _ROCM_10_1,
    (10, 2): _ROCM_10_1 | {"gfx1103"},
}
# Unofficial: users report that these GPUs run the code of a supported one.
OVERRIDES = {
    **{f"gfx103{step}": (10, 3, 0) for step in range(1, 7)},
    **{f"gfx110{step}": (11, 0, 0) for step in range(1, 4)},
}
TENSORFLOW = {
    (6, 0): ("2.12.1", "2.13.1", "2.14.0"),
    (6, 1): ("2.13.1", "2.14.0", "2.15.0"),
    (6, 2): ("2.14.1", "2.15.1", "2.16.1"),
    (6, 3): ("2.15.1", "2.16.2", "2.17.0"),
    (6, 4): ("2.16.2", "2.17.1", "2.18.1"),
    (7, 0): ("2.17.1", "2.18.1", "2.19.1"),
    (7, 1): ("2.18.1", "2.19.1", "2.20.0"),
    (7, 2): ("2.18.1", "2.19.1", "2.20.0"),
    (7, 14): ("2.19.1", "2.20.0", "2.21.0"),
    (10, 1): ("2.20.0", "2.21.0"),
}


def dotted(version: Release) -> str:
    return ".".join(map(str, version))


def supported_gpus(rocm: Release) -> set[str]:
    """Without a known release, those of any."""
    releases = [first for first in _GPUS_FROM if first <= rocm]
    return _GPUS_FROM[max(releases)] if releases else set().union(*_GPUS_FROM.values())


def uninstall_command(python: str) -> str:
    return f"{python} -m pip uninstall -y {' '.join((*RUNTIMES, *_PLUGINS))}"


def rocm_command(rocm: Release, installer: str, gfx: str = "all") -> str:
    """Without a release, for one that comes as system packages."""
    if rocm >= FIRST_BY_PIP:
        return f"python3 -m pip install {_rocm_by_pip(rocm, gfx)}  # in a virtual environment"
    return (
        f"sudo {installer} install rocm migraphx  # from AMD's repository for ROCm {dotted(rocm or (7, 2))}"
    )


def runtime_command(
    rocm: Release, python: str, python_version: str, rocm_by_pip_for: str | None = None
) -> str:
    """Installs AMD's build for that release in place of every other. By address: PyPI has the same names.

    `rocm_by_pip_for` is the GPU, where pip has installed ROCm itself: a new environment needs that again.
    """
    same_series = [release for release in _BY_RELEASE if release[:2] == rocm[:2]]
    if not same_series:
        return f"convert list  # no wheel is known for ROCm {dotted(rocm)}; install one of these releases"
    release = max((each for each in same_series if each <= rocm), default=min(same_series))
    wheel, own = _BY_RELEASE[release], ".".join(python_version.split(".")[:2])
    if own in wheel.pythons:
        python = shlex.quote(python)
        steps, advice = [uninstall_command(python)], ""
    else:
        own, folder = wheel.pythons[-1], f"~/onnxruntime-rocm-{dotted(rocm[:2])}"
        python, steps = f"{folder}/bin/python", [f"python{own} -m venv {folder}"]
        steps += [f"{python} -m pip install {_rocm_by_pip(rocm, rocm_by_pip_for)}"] if rocm_by_pip_for else []
        advice = f"  # there is none for Python {python_version}; then add --runtime {python}"
    if "inference" in wheel.name:
        steps.append(f"{python} -m pip install 'pip<24.1'")  # later ones refuse that file's name
    steps += [migraphx_command(release, python)] if release >= FIRST_BY_PIP else []
    steps.append(f"{python} -m pip install {_requirements(release, wheel, own)}")
    return " && ".join([*steps, *[linking_command(python)] * (release[:2] == (10, 0))]) + advice


def migraphx_command(rocm: Release, python: str) -> str:
    """From 7.14 on. `python` is quoted already."""
    known = _MIGRAPHX_WHEELS.get((rocm[0], rocm[1]))
    version = f"=={known}+rocm{_in_full(rocm)}" if known else ""
    index = _INDEX.format("migraphx") if rocm >= FIRST_WITH_PLUGIN else f"{_FRAMEWORKS}/"
    libraries = f"migraphx-libs{version}"
    if rocm < FIRST_WITH_PLUGIN:  # that index does not list it
        libraries = f"{_FRAMEWORKS}/migraphx/migraphx_libs-{version[2:]}-py3-none-manylinux_2_28_x86_64.whl"
    return f"{python} -m pip install --index-url {index} migraphx{version}" + f" {libraries}" * (
        rocm[:2] != (10, 0)
    )


def linking_command(python: str) -> str:
    """ROCm 10.0's plugin finds neither ONNX Runtime nor MIGraphX by itself."""
    return (
        f"site=$({python} -c 'import site; print(site.getsitepackages()[0])')"
        ' && ln -sf libonnxruntime.so.1.29.0 "$site/onnxruntime/capi/libonnxruntime.so.1"'
        ' && export LD_LIBRARY_PATH="$site/onnxruntime/capi:$site/migraphx_libs'
        '${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
    )


def pytorch_command(rocm: Release, python: str, gfx: str) -> str:
    pip = f"{shlex.quote(python)} -m pip install"
    if rocm < FIRST_BY_PIP:
        index = f"https://download.pytorch.org/whl/rocm{dotted(rocm[:2])}"
        return f"{pip} --force-reinstall torch torchvision --index-url {index}"
    pins = [f"=={each}+rocm{_in_full(rocm)}" for each in _PYTORCH_WHEELS.get((rocm[0], rocm[1]), ())] or [
        "",
        "",
    ]
    wheels = f"'torch[device-{gfx}]{pins[0]}' 'torchvision[device-{gfx}]{pins[1]}'"
    return f"{pip} --upgrade --index-url {_core_index(rocm)} {wheels}"


def _rocm_by_pip(rocm: Release, gfx: str) -> str:
    return f"--index-url {_core_index(rocm)} 'rocm[libraries,device-{gfx}]=={_in_full(rocm)}'"


def _core_index(rocm: Release) -> str:
    return (
        "https://repo.amd.com/rocm/whl-multi-arch/"
        if rocm < FIRST_WITH_PLUGIN
        else "https://stable.repo.amd.com/rocm/whl-next/"
    )


def _in_full(rocm: Release) -> str:
    return dotted((*rocm, 0)[:3])


def tensorflow_command(rocm: Release, python: str) -> str:
    place = f"-f {_folder(rocm)}/" if rocm < (7, 14) else f"--extra-index-url {_FRAMEWORKS}/"
    newest = TENSORFLOW[rocm[0], rocm[1]][-1]
    return f"{shlex.quote(python)} -m pip install 'tensorflow-rocm=={newest}.*' {place}"


def _requirements(release: Release, wheel: Wheel, python: str) -> str:
    if release >= FIRST_WITH_PLUGIN:
        indexes = f"--extra-index-url {_INDEX.format('onnxruntime')}"
        return f"onnxruntime==1.29.0 onnxruntime-ep-migraphx==1.0.0+rocm{dotted(release)} {indexes}"
    tag = f"cp{python.replace('.', '')}"
    folder = _folder(release) if release < (7, 14) else f"{_FRAMEWORKS}/onnxruntime-migraphx"
    # Those before 1.19 were built against NumPy 1.
    return f"{folder}/{wheel.name}-{tag}-{tag}-{wheel.platform}.whl" + " 'numpy<2'" * (release < (6, 3))


def _folder(release: Release) -> str:
    return _WHEELS + dotted(release[:2] if release[2:] == (0,) else release)
