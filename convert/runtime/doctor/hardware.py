"""Checks of the driver, the device files and the GPUs."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from convert.runtime.doctor.findings import DoctorFinding, Level
from convert.runtime.doctor.machine import Gpu, Machine, gfx_name
from convert.runtime.doctor.releases import OVERRIDES, Release, dotted, rocm_command, supported_gpus

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_DOCKER = "docker run --device=/dev/kfd --device=/dev/dri --group-add video"
# Each of them filters the list that the one before it has left. HIP reads CUDA's only in place of its own.
_FILTERS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def check_hardware(machine: Machine, rocm: Release) -> Iterator[DoctorFinding]:
    if machine.is_wsl:
        yield DoctorFinding(
            "note", "wsl", "This is WSL, which does not show its GPUs; the inference below tests them."
        )
        return
    if not machine.has_driver:
        yield _without_driver(machine)
        return
    yield DoctorFinding("ok", "driver", "The amdgpu driver is loaded.")
    yield _access(machine)
    if not (gpus := machine.gpus()):
        fix = (
            f"{_DOCKER} IMAGE" if machine.is_container else "sudo dmesg | grep -i -E 'amdgpu|kfd'  # says why"
        )
        yield DoctorFinding("error", "no-gpu", "The driver offers no GPU to compute on.", fix)
        return
    visible, findings = _visible(machine, gpus)
    yield from findings
    usable = [gpu for gpu in visible if _runs_as(machine, gpu) in supported_gpus(rocm)]
    for index, gpu in enumerate(visible):
        yield _target(machine, gpu, f"GPU {index}, {gpu.gfx},", rocm, is_spare=bool(usable and index))


def _without_driver(machine: Machine) -> DoctorFinding:
    if machine.has_amd_card:
        fix = f"sudo modprobe amdgpu || sudo {machine.installer} install amdgpu-dkms  # on the host"
        return DoctorFinding(
            "error", "driver-not-loaded", "There is an AMD GPU, but its driver is not loaded.", fix
        )
    fix = (
        "convert export resnet50 --fp16 --provider cpu  # build here, and validate on a machine with the GPU"
    )
    return DoctorFinding("error", "no-gpu", "This machine has no AMD GPU.", fix)


def _access(machine: Machine) -> DoctorFinding:
    kfd, renders = machine.root / "dev/kfd", sorted(machine.root.glob("dev/dri/renderD*"))
    if not kfd.exists() or not renders:
        fix = (
            f"{_DOCKER} IMAGE"
            if machine.is_container
            else f"sudo {machine.installer} install amdgpu-dkms && sudo reboot"
        )
        return DoctorFinding(
            "error",
            "device-missing",
            f"{'/dev/dri/renderD*' if kfd.exists() else '/dev/kfd'} does not exist.",
            fix,
        )
    if not machine.account.can_open(kfd):
        return _closed(machine, kfd)
    if not any(map(machine.account.can_open, renders)):
        return _closed(machine, renders[0])
    return DoctorFinding("ok", "access", f"{machine.account.name} can open /dev/kfd and /dev/dri.")


def _closed(machine: Machine, device: Path) -> DoctorFinding:
    account, number = machine.account, device.stat().st_gid
    group, members = machine.groups().get(number, (str(number), []))
    detail, user = f"{account.name} cannot open {machine.shown(device)}", shlex.quote(account.name)
    if machine.is_container:
        return DoctorFinding("error", "no-access", f"{detail}.", f"{_DOCKER} --group-add {number} IMAGE")
    if number in account.groups or group == "root":
        fix = f"sudo chgrp render {machine.shown(device)} && sudo chmod g+rw {machine.shown(device)}"
        return DoctorFinding("error", "no-access", f"{detail}: its group or its mode is wrong.", fix)
    if account.name in members:
        detail += f": this login began before it joined the group {group}."
        return DoctorFinding("error", "no-access", detail, f"newgrp {shlex.quote(group)}  # or log in again")
    fix = f"sudo usermod -a -G {shlex.quote(','.join(dict.fromkeys([group, 'render', 'video'])))} {user}"
    return DoctorFinding(
        "error", "no-access", f"{detail}, not being in the group {group}.", f"{fix}  # then log in again"
    )


def _visible(machine: Machine, gpus: list[Gpu]) -> tuple[list[Gpu], list[DoctorFinding]]:
    findings = []
    for name in [name for name in _FILTERS if name in machine.environment][
        : 1 + (_FILTERS[0] in machine.environment)
    ]:
        value, count = machine.environment[name], len(gpus)
        if "GPU-" in value or (not value and name != _FILTERS[0]):
            findings.append(
                DoctorFinding(
                    "note", "visible-devices", f"{name} is {value!r}; the inference below tests it."
                )
            )
            continue
        chosen: list[Gpu] = []
        for part in (part.strip() for part in value.split(",")):
            if not part.isdecimal() or int(part) >= count:
                break  # so does the runtime
            chosen.append(gpus[int(part)])
        if not chosen:
            detail = f"{name} is {value!r}, which hides every GPU; they are numbered 0 to {count - 1}."
            return gpus, [*findings, DoctorFinding("error", "gpus-hidden", detail, f"unset {name}")]
        detail = f"{name} leaves {len(chosen)} of {count} GPUs; --device counts among those."
        findings.append(DoctorFinding("note", "visible-devices", detail))
        gpus = chosen
    return gpus, findings


def _override_name(machine: Machine, gpu: Gpu) -> str | None:
    return next((name for name in (f"{OVERRIDE}_{gpu.node}", OVERRIDE) if name in machine.environment), None)


def _runs_as(machine: Machine, gpu: Gpu) -> str | None:
    """None for an override that ROCm cannot read."""
    if not (name := _override_name(machine, gpu)):
        return gpu.gfx
    stated = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", machine.environment[name])
    return gfx_name(*map(int, stated.groups())) if stated else None


def _target(machine: Machine, gpu: Gpu, subject: str, rocm: Release, *, is_spare: bool) -> DoctorFinding:
    supported, release = supported_gpus(rocm), f"ROCm {dotted(rocm)}".strip()
    name, runs_as = _override_name(machine, gpu), _runs_as(machine, gpu)
    # Beside a usable GPU, an integrated one need not work.
    level: Level = "warning" if is_spare else "error"
    wanted = OVERRIDES.get(gpu.gfx) if gpu.gfx not in supported else None
    wanted = wanted if wanted and gfx_name(*wanted) in supported else None
    alone = len({each.gfx for each in machine.gpus()}) == 1
    fix = (
        f"export {OVERRIDE if alone else f'{OVERRIDE}_{gpu.node}'}={dotted(wanted)}"
        if wanted
        else f"unset {name}"
    )
    if wanted and runs_as == gfx_name(*wanted):
        return DoctorFinding(
            "ok", "gpu", f"{subject} runs as {runs_as} through {name}, which AMD does not support."
        )
    if name and runs_as != gpu.gfx:
        effect = f"runs the code of {runs_as}" if runs_as else "does not start"
        detail = f"{subject} {effect}, because {name} is {machine.environment[name]!r}."
        # Only a GPU's own family has its instructions.
        is_akin = runs_as in supported and runs_as[:-1] == gpu.gfx[:-1]
        return DoctorFinding("warning" if is_akin else level, "override-wrong", detail, fix)
    if gpu.gfx in supported:
        return DoctorFinding("ok", "gpu", f"{subject} is supported by {release}.")
    if wanted:
        detail = f"{subject} is not supported by {release}. Users report that it runs as {gfx_name(*wanted)}."
        return DoctorFinding(level, "override-needed", detail, fix)
    later = [
        each
        for each in ((7, 0), (10, 0), (10, 1), (10, 2))
        if each > rocm and gpu.gfx in supported_gpus(each)
    ]
    fix = rocm_command(later[0], machine.installer, gpu.gfx) if later else ""
    detail = f"{subject} is not on AMD's list for ONNX Runtime on {release}, and no override is known."
    return DoctorFinding(
        "warning",
        "gpu-unsupported",
        detail,
        fix or "convert validate BUNDLE --require-gpu  # shows whether it works",
    )
