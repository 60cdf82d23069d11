"""Checks of the installed packages against the ROCm release."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convert.runtime.doctor import releases
from convert.runtime.doctor.findings import DoctorFinding, Level
from convert.runtime.doctor.releases import Release, dotted
from convert.targets.installed import Package, installed_target, version_numbers

ROCM_WHEEL = "rocm-sdk-core"


@dataclass(frozen=True)
class Software:
    """One interpreter's packages, and the ROCm release that they have to fit; empty without one."""

    python: str
    python_version: str
    packages: Sequence[Package]
    rocm: Release
    gfx: str = "all"  # of the machine's GPUs, if they are alike
    installer: str = "apt"

    def named(self, name: str) -> Package | None:
        return next((each for each in self.packages if each.name == name), None)

    @property
    def runtime_fix(self) -> str:
        if self.rocm:
            return releases.runtime_command(
                self.rocm, self.python, self.python_version, self.gfx if self.named(ROCM_WHEEL) else None
            )
        python = shlex.quote(self.python)
        return f"{releases.uninstall_command(python)} && {python} -m pip install onnxruntime  # for the CPU"

    @property
    def rocm_fix(self) -> str:
        return releases.rocm_command((), self.installer)


def check_software(software: Software, *, has_gpu: bool) -> Iterator[DoctorFinding]:
    if software.rocm:
        yield DoctorFinding("ok", "rocm", f"ROCm {dotted(software.rocm)} is installed.")
    elif has_gpu:
        fix = f"{software.rocm_fix}; or set ROCM_PATH, if it is not in /opt"
        yield DoctorFinding("warning", "rocm-missing", "No ROCm release was found.", fix)
    yield from _runtimes(software)
    if software.rocm:
        yield from _pytorch(software)
        yield from _tensorflow(software)


def _runtimes(software: Software) -> Iterator[DoctorFinding]:
    runtimes = [each for each in software.packages if each.name in releases.RUNTIMES]
    # Python imports from the first folder that has one, and never sees the others.
    together = [each for each in runtimes if each.folder == runtimes[0].folder]
    if len(together) > 1:
        names = " and ".join(sorted(f"{each.name} {each.version}" for each in together))
        yield DoctorFinding(
            "error", "runtimes-clash", f"{names} are installed over each other.", software.runtime_fix
        )
        return
    plugins = [each for each in software.packages if each.name.startswith("onnxruntime-ep-")]
    if not (target := installed_target([*together, *plugins])) or not software.rocm:
        return
    wheel = next((each for each in plugins if any(version_numbers(each.version))), None) or together[0]
    subject, rocm = f"{wheel.name} {wheel.version}", dotted(software.rocm)
    built_for = _built_for(wheel, target, software.rocm)
    if software.rocm[: len(built_for)] != built_for:
        # A library's name changes only with the major release.
        level: Level = "warning" if software.rocm[0] == built_for[0] else "error"
        detail = f"{subject} is built for ROCm {dotted(built_for)}, but this machine has {rocm}."
        yield DoctorFinding(level, "runtime-mismatch", detail, software.runtime_fix)
    elif target.startswith("ort-"):
        detail = f"{subject} is a third party's build for ROCm 7. AMD has its own."
        yield DoctorFinding("note", "third-party-runtime", detail, software.runtime_fix)
    else:
        yield DoctorFinding("ok", "runtime", f"{subject} is AMD's build for ROCm {dotted(built_for)}.")


def _built_for(wheel: Package, target: str, rocm: Release) -> Release:
    if stated := _rocm_in(wheel.version):
        return stated
    if target in ("rocm-6.0", "rocm-6.1") and rocm[:2] in ((6, 0), (6, 1)):
        return rocm[:2]  # both wheels call themselves 1.17.0
    return version_numbers(target) if target.startswith("rocm-") else (10,) if target == "plugin" else (7,)


def _rocm_in(version: str) -> Release:
    return version_numbers(version.partition("+rocm")[2])[:2]


def _pytorch(software: Software) -> Iterator[DoctorFinding]:
    if not (torch := software.named("torch")):
        return
    built_for, fix = (
        _rocm_in(torch.version),
        releases.pytorch_command(software.rocm, software.python, software.gfx),
    )
    if not built_for:
        detail = f"PyTorch {torch.version} is not a ROCm build. Only --reference-device and bench need one."
        yield DoctorFinding("note", "pytorch-not-rocm", detail, fix)
    elif built_for != software.rocm[:2]:
        detail = f"PyTorch {torch.version} is built for another release than ROCm {dotted(software.rocm)}."
        yield DoctorFinding("warning", "pytorch-mismatch", detail, fix)
    else:
        yield DoctorFinding("ok", "pytorch", f"PyTorch {torch.version} fits this release.")


def _tensorflow(software: Software) -> Iterator[DoctorFinding]:
    found, known = software.named("tensorflow-rocm"), releases.TENSORFLOW.get(software.rocm[:2])  # type: ignore[arg-type]
    if not found or not known:
        return
    fits = version_numbers(found.version)[:2] in [version_numbers(each)[:2] for each in known]
    if fits and _rocm_in(found.version) in ((), software.rocm[:2]):
        yield DoctorFinding("ok", "tensorflow", f"tensorflow-rocm {found.version} fits this release.")
    else:
        detail = f"tensorflow-rocm {found.version} is not among those for this release: {', '.join(known)}."
        yield DoctorFinding(
            "warning",
            "tensorflow-mismatch",
            detail,
            releases.tensorflow_command(software.rocm, software.python),
        )
