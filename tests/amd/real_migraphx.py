"""The real MIGraphX without a GPU: Debian's build, under one of PyPI's providers.

The provider computes on MIGraphX's CPU reference target. The GPU compiler runs too, on stand-ins.
"""

import os
import shlex
import shutil
import subprocess

from convert.system.folders import locked
from tests.amd import stand_ins
from tests.amd.runtimes import HOME, amd_runtime
from tests.needs import missing

# Debian's MIGraphX is 2.14, so the first is exactly its target, and the second is one release behind.
WHEELS = {
    "ort-1.23-migraphx": "onnxruntime-migraphx==1.23.2",
    "ort-1.27-migraphx": "onnxruntime-migraphx==1.27.1",
}
TARGET = "ort-1.23-migraphx"
_PACKAGES = (
    *("migraphx", "migraphx-tools", "libmigraphx-c3", "libprotobuf32t64", "libsqlite3-0", "zlib1g"),
    *("libc6", "libgcc-s1", "libstdc++6"),  # it needs newer ones than a stable system has
)
_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


def computing_python(target=TARGET):
    """An interpreter for --runtime."""
    runtime, system = amd_runtime("migraphx", WHEELS[target]), _unpacked() / "usr/lib/x86_64-linux-gnu"
    folder = runtime.folder / f"real-migraphx-{stand_ins.revision()}"
    with locked(HOME):
        if not (folder / "python").exists():
            users = [next(system.glob(f"migraphx/lib/libmigraphx_{part}.so.*")) for part in ("gpu", "device")]
            stand_ins.build(stand_ins.FOR_THE_COMPILER, users, folder)
            stand_ins.compile_library((stand_ins.HERE / "to_reference.c").read_text(), folder / "preload.so")
            search = f"{folder}:{system}:{system}/migraphx/lib:{runtime.libraries}"
            loader = [system / "ld-linux-x86-64.so.2", "--library-path", search]
            command = shlex.join(map(str, [*loader, "--preload", folder / "preload.so", runtime.python]))
            # The 1.23 wheel asks for an executable stack. The compiler spends much of its time in malloc.
            tunables = "glibc.rtld.execstack=2:glibc.malloc.tcache_count=4000"
            script = f'#!/bin/sh\nGLIBC_TUNABLES={tunables} exec {command} "$@"\n'
            (folder / "python").write_text(script)
            (folder / "python").chmod(0o755)
    return folder / "python"


def driver(*arguments, **options):
    """Runs migraphx-driver, whose GPU compiler finds the stand-ins."""
    root = _unpacked()
    system = root / "usr/lib/x86_64-linux-gnu"
    libraries = amd_runtime("migraphx", WHEELS[TARGET]).libraries
    search = f"{computing_python().parent}:{system}:{system}/migraphx/lib:{libraries}"
    command = [system / "ld-linux-x86-64.so.2", "--library-path", search, root / "usr/bin/migraphx-driver"]
    # hipBLASLt would add a workspace of 256 MiB for each product.
    environment = os.environ | {"MIGRAPHX_SET_GEMM_PROVIDER": "rocblas"}
    return subprocess.run(
        [*command, *arguments], env=environment, capture_output=True, errors="replace", **options
    )


def _unpacked():
    """From Debian unstable, through this system's mirror. Nothing is installed, and apt's state is ours."""
    folder = HOME / "debian"
    HOME.mkdir(exist_ok=True)
    with locked(HOME):
        if not (ready := folder / f"ready-{len(_PACKAGES)}").exists():
            (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
            (folder / "sources.list").write_text(f"deb [signed-by={_KEYS}] {_mirror()} sid main\n")
            own = [
                *(f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-"),
                *(f"-oDir::State::Lists={folder}/lists", "-oDir::State::status=/dev/null"),
                f"-oDir::Cache={folder}",
            ]
            for step in (["update"], ["download", *_PACKAGES]):
                done = subprocess.run(["apt-get", *own, *step], cwd=folder, capture_output=True, text=True)
                if done.returncode:
                    missing(f"apt cannot get Debian's MIGraphX: {done.stderr.strip().splitlines()[-1]}")
            for package in folder.glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
            ready.touch()
    return folder / "root"


def _mirror():
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = subprocess.check_output(listing, text=True).split() if shutil.which("apt-get") else []
    return next((uri for uri in mirrors if uri.endswith("/debian/")), None) or missing(
        "the real MIGraphX comes from Debian's packages, and this system has no Debian mirror"
    )
