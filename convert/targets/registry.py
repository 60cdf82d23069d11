"""The AMD builds of ONNX Runtime that a model can be audited for. Light enough to import anywhere."""

from dataclasses import dataclass

from convert.errors import BadInputError, did_you_mean

Version = tuple[int, int]

DEFAULT_TARGET = "ort-1.27-migraphx"
CHECKED = "checked against a real build"
READ = "read from source"
# Under an older MIGraphX, the provider looks for external weights in the working directory.
FINDS_EXTERNAL_DATA = (2, 12)


@dataclass(frozen=True)
class Target:
    """One build. The versions select its tables and rules."""

    name: str
    description: str
    runtime: Version
    max_ir: int
    max_opset: int
    migraphx: Version | None = None
    # The release of the MIGraphX provider's fixed operator list; None where it asks the parser.
    provider_list: str | None = None
    # The release of the ROCm provider's kernel table.
    rocm_kernels: str | None = None
    # The ONNX Runtime release whose CPU kernels match, where that is not `runtime`.
    cpu_kernels: Version | None = None
    is_plugin: bool = False
    # The provider takes Pad in edge mode or without a value, and reads Slice's bounds in 64 bits.
    has_late_fixes: bool = False
    evidence: str = READ

    @property
    def providers(self) -> tuple[str, ...]:
        """The GPU providers, in the order in which they choose nodes."""
        held = {"migraphx": self.migraphx, "rocm": self.rocm_kernels}
        return tuple(provider for provider, version in held.items() if version)


def _amd(
    rocm: str, runtime: Version, ir: int, opset: int, migraphx: Version, cpu_kernels: Version | None = None
) -> Target:
    release = tuple(map(int, rocm.split(".")))
    return Target(
        f"rocm-{rocm}",
        f"AMD's wheel for ROCm {rocm}",
        runtime,
        ir,
        opset,
        migraphx,
        provider_list=None if release >= (7, 2) else rocm if release <= (7, 0) else "7.0",
        rocm_kernels=rocm if release <= (7, 0) else None,
        cpu_kernels=cpu_kernels,
        has_late_fixes=release >= (7, 2),
    )


def _pypi(provider: str, runtime: Version, ir: int, opset: int, migraphx: Version | None = None) -> Target:
    release = ".".join(map(str, runtime))
    names = f"ort-{release}-{provider}", f"onnxruntime-{provider} {release} from PyPI"
    provider_list, kernels = ("7.0", None) if migraphx else (None, f"ort-{release}")
    return Target(*names, runtime, ir, opset, migraphx, provider_list, kernels, evidence=CHECKED)


TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        # The 6.0 and 6.2 branches pin the ONNX release of the ONNX Runtime before the one they name.
        _amd("6.0", (1, 17), 9, 19, (2, 8), cpu_kernels=(1, 16)),
        _amd("6.1", (1, 17), 9, 20, (2, 9)),
        _amd("6.2", (1, 18), 9, 20, (2, 10), cpu_kernels=(1, 17)),
        _amd("6.3", (1, 19), 10, 21, (2, 11)),
        _amd("6.4", (1, 21), 10, 22, (2, 12)),
        _amd("7.0", (1, 22), 10, 22, (2, 13)),
        _amd("7.1", (1, 23), 11, 23, (2, 14)),
        _amd("7.2", (1, 23), 11, 23, (2, 15)),
        _amd("7.14", (1, 23), 11, 23, (2, 16)),
        _pypi("rocm", (1, 22), 10, 22),
        _pypi("migraphx", (1, 23), 11, 23, (2, 14)),
        _pypi("migraphx", (1, 27), 13, 26, (2, 15)),
        Target(
            "plugin",
            "AMD's plugin provider for ROCm 10",
            (1, 29),
            13,
            26,
            (2, 16),
            is_plugin=True,
            has_late_fixes=True,
            evidence=f"{READ} of MIGraphX 2.16, while ROCm 10 ships 2.17 to 2.19",
        ),
    )
}


def get_target(name: str | None) -> Target:
    """The target of this name. For None: the installed AMD runtime, else the strictest current build."""
    if name is None:
        from convert.targets.installed import installed_target

        name = installed_target() or DEFAULT_TARGET
    if name not in TARGETS:
        fix = did_you_mean(name, TARGETS) or f"Use one of {', '.join(TARGETS)}."
        raise BadInputError(f"Unknown target {name!r}.", fix)
    return TARGETS[name]
