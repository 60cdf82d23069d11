"""The order of the checks: from the driver up to a real inference."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from convert.recipe.types import Recipe
from convert.runtime.child_process import ask_child, find_interpreter
from convert.runtime.doctor.findings import DoctorFinding, DoctorResult
from convert.runtime.doctor.hardware import check_hardware
from convert.runtime.doctor.machine import Machine, this_machine
from convert.runtime.doctor.releases import dotted
from convert.runtime.doctor.software import ROCM_WHEEL, Software, check_software
from convert.runtime.doctor.trials import check_libraries, try_provider
from convert.runtime.doctor.variables import check_variables
from convert.runtime.execution import Waiting
from convert.runtime.providers import AMD_PROVIDERS
from convert.targets.installed import Package, version_numbers


def examine(settings: Recipe, waiting: Waiting | None = None, machine: Machine | None = None) -> DoctorResult:
    machine, python = machine or this_machine(), find_interpreter(settings.runtime)
    answer = ask_child(python, {"job": "describe"}, seconds=settings.provider_timeout)
    facts = answer.facts
    packages = [Package(**each) for each in facts.get("packages", [])]
    software = software_of(machine, python, facts.get("python", ""), packages)
    findings = list(
        read_off(machine, software, facts.get("version", ""), is_plugin=bool(facts.get("plugin")))
    )
    if answer.error:
        detail = f"ONNX Runtime cannot be imported in {python}: {answer.error.rstrip('.')}."
        findings.append(DoctorFinding("error", "runtime-missing", detail, software.runtime_fix))
    else:
        trials = _providers(settings, facts, machine, software, findings, waiting)
        on_gpu = [each.level for each in trials[:-1] if each.code != "no-amd-provider"]  # the CPU's is last
        if set(on_gpu) == {"ok"}:
            findings = [_outranked(each, settings.device) for each in findings]
        findings += trials
    runtime = {key: facts.get(key) for key in ("python", "executable")} | {
        "onnxruntime": facts.get("version"),
        "providers": [*facts["installed"], "cpu"] if "installed" in facts else [],
        "packages": {each.name: each.version for each in reversed(packages)},
    }
    gpus = [dataclasses.asdict(gpu) for gpu in machine.gpus()]
    return DoctorResult(findings, gpus, dotted(software.rocm) or None, runtime)


def _outranked(finding: DoctorFinding, device: int) -> DoctorFinding:
    """What a table says against a GPU counts for less than its right result."""
    is_of_device = finding.code.startswith(("override-", "gpu-")) and finding.detail.startswith(
        f"GPU {device},"
    )
    if finding.level != "error" or not (is_of_device or finding.code == "runtime-mismatch"):
        return finding
    return dataclasses.replace(
        finding, level="warning", detail=f"{finding.detail} A small model works all the same."
    )


def software_of(machine: Machine, python: str, version: str, packages: list[Package]) -> Software:
    """From 7.14 on, pip can install ROCm itself."""
    by_pip = next((version_numbers(each.version) for each in packages if each.name == ROCM_WHEEL), ())
    gfx = kinds.pop() if len(kinds := {gpu.gfx for gpu in machine.gpus()}) == 1 else "all"
    return Software(python, version, packages, by_pip or machine.rocm_version(), gfx, machine.installer)


def read_off(
    machine: Machine, software: Software, runtime: str, *, is_plugin: bool = False
) -> Iterator[DoctorFinding]:
    """All that can be told without starting a provider."""
    yield from check_hardware(machine, software.rocm)
    yield from check_software(software, has_gpu=machine.has_driver or machine.has_amd_card or machine.is_wsl)
    yield from check_variables(machine.environment, version_numbers(runtime), is_plugin=is_plugin)


def _providers(
    settings: Recipe,
    facts: dict[str, Any],
    machine: Machine,
    software: Software,
    earlier: list[DoctorFinding],
    waiting: Waiting | None,
) -> list[DoctorFinding]:
    findings = []
    if not set(AMD_PROVIDERS) & set(facts["installed"]):
        detail = f"ONNX Runtime {facts['version']} has no AMD provider."
        has_gpu = bool(machine.gpus()) or machine.is_wsl
        fix = software.runtime_fix if software.rocm else f"{software.rocm_fix}; then run this again"
        findings.append(
            DoctorFinding("error" if has_gpu else "note", "no-amd-provider", detail, fix if has_gpu else "")
        )
    # What fails first is the likeliest cause of what fails after it.
    cause = next((each.fix for each in earlier if each.level == "error" and each.code != "no-gpu"), None)
    for provider in (*facts["installed"], "cpu"):
        trial = try_provider(
            provider, settings, (provider != "cpu" and cause) or software.runtime_fix, waiting
        )
        # A library that the loader alone does not find may have been loaded by an import.
        is_sound = provider == "cpu" or trial.level == "ok"
        findings += ([] if is_sound else list(check_libraries(provider, facts, machine, software))) or [trial]
    return findings
