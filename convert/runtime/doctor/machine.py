"""What the file system says about the driver, the GPUs and ROCm. It needs none of ROCm's tools."""

import contextlib
import os
import pwd
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from convert.targets.installed import version_numbers

_AMD = "0x1002"
_GPU_CLASSES = ("0x03", "0x12")  # display controllers, and accelerators such as Instinct


@dataclass(frozen=True)
class Account:
    name: str
    groups: Collection[int]  # of this process, which may lag behind /etc/group
    can_open: Callable[[Path], bool]


@dataclass(frozen=True)
class Gpu:
    node: int
    gfx: str


@dataclass(frozen=True)
class Machine:
    root: Path
    environment: Mapping[str, str]
    account: Account

    def text(self, path: str | Path) -> str:
        try:
            return (self.root / path).read_text(errors="replace")
        except OSError:
            return ""

    @property
    def has_driver(self) -> bool:
        return self.text("sys/module/amdgpu/initstate").strip() == "live" or (self.root / "dev/kfd").exists()

    @property
    def is_wsl(self) -> bool:
        """There, Windows' driver lends the GPU, and Linux's is absent."""
        return (self.root / "dev/dxg").exists() and not self.has_driver

    @property
    def has_amd_card(self) -> bool:
        return any(
            self.text(card / "vendor").strip() == _AMD and self.text(card / "class").startswith(_GPU_CLASSES)
            for card in self.root.glob("sys/bus/pci/devices/*")
        )

    @property
    def is_container(self) -> bool:
        marks = (self.root / ".dockerenv", self.root / "run/.containerenv")
        return any(mark.exists() for mark in marks) or "KUBERNETES_SERVICE_HOST" in self.environment

    @property
    def installer(self) -> str:
        release = self.text("etc/os-release")
        return "dnf" if re.search("rhel|fedora", release) else "zypper" if "suse" in release else "apt"

    def gpus(self) -> list[Gpu]:
        """In HIP's order. A container cannot read the nodes of the GPUs that it was not given."""
        found = []
        for node in self.root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"):
            stated = re.search(r"^gfx_target_version (\d+)", self.text(node / "properties"), re.MULTILINE)
            if stated and (number := int(stated[1])):
                found.append(
                    Gpu(int(node.name), gfx_name(number // 10000 % 100, number // 100 % 100, number % 100))
                )
        return sorted(found, key=lambda gpu: gpu.node)

    def groups(self) -> dict[int, tuple[str, list[str]]]:
        """Each group's name and members."""
        lines = re.findall(r"^([^:\n]+):[^:\n]*:(\d+):(.*)$", self.text("etc/group"), re.MULTILINE)
        return {int(number): (name, members.split(",")) for name, number, members in lines}

    def rocm_folders(self) -> list[Path]:
        """The one in use first."""
        stated = [self.root / path.lstrip("/")] if (path := self.environment.get("ROCM_PATH")) else []
        others = [*self.root.glob("opt/rocm/core-*"), *self.root.glob("opt/rocm-*")]
        others.sort(key=lambda each: version_numbers(each.name), reverse=True)
        # From 7.14 on, the packages install into a folder within it.
        usual = (each for folder in (*stated, self.root / "opt/rocm") for each in (folder / "core", folder))
        return [folder for folder in (*usual, *others) if folder.is_dir()]

    def rocm_version(self) -> tuple[int, ...]:
        versions = (version_numbers(self.text(folder / ".info/version")) for folder in self.rocm_folders())
        return next(filter(None, versions), ())

    def shown(self, path: Path) -> str:
        return f"/{path.relative_to(self.root)}"


def gfx_name(major: int, minor: int, step: int) -> str:
    return f"gfx{major}{minor:x}{step:x}"


def this_machine() -> Machine:
    name = str(os.getuid())
    with contextlib.suppress(KeyError):  # a container's user may have no entry
        name = pwd.getpwuid(os.getuid()).pw_name
    return Machine(Path("/"), os.environ, Account(name, {os.getgid(), *os.getgroups()}, _opens))


def _opens(device: Path) -> bool:
    """Trying is the only test that also covers access lists and a container's device rules."""
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError:
        return False
    return True
