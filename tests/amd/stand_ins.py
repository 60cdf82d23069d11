"""Builds libraries that stand in for ROCm's. A function that no C file here writes just succeeds."""

import hashlib
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
# Each library's symbols, and the file with those that must do more than succeed.
FOR_PROVIDERS = {
    "libmigraphx_c.so.3": ("migraphx", "migraphx.c"),
    "libhipblas.so.3": ("hipblas|rocblas", None),
    "libhipfft.so.0": ("hipfft", None),
    "libMIOpen.so.1": ("miopen", None),
    "librocm_smi64.so.1": ("rsmi", None),
    "libroctracer64.so.4": ("roctracer", None),
    "libamdhip64.so.7": ("_*hip", "hip.c"),
}
FOR_THE_COMPILER = {
    "libhiprtc.so.6": ("hiprtc", "solvers.c"),
    "libhipblaslt.so.1": ("hipblasLt|_ZN13hipblaslt", None),
    "librocblas.so.4": ("rocblas_", None),
    "libMIOpen.so.1": ("miopen", "solvers.c"),
    "libamdhip64.so.6": (r"(__|_Z\d+)?hip", "hip.c"),
}
_MAKES_HANDLE = re.compile(
    r"^(hipblas|hipblasLt|hiprtc|miopen)Create(?!Op[A-Z])|^migraphx_\w+_create$|_create_handle$"
)


def revision():
    """Changes with any file of this folder, so that what was built from them is built again."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(HERE.glob("*.*")))).hexdigest()[:8]


def build(libraries, users, folder):
    """Each library exports the symbols, with their versions, that the `users` import."""
    folder.mkdir(exist_ok=True)
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", *users], text=True)
    wanted = dict(re.findall(r"^ +\w (\w+)@?(\S*)$", listing, re.MULTILINE))
    for library, (prefix, file) in libraries.items():
        own = {name: wanted.pop(name) for name in list(wanted) if re.match(prefix, name)}
        source = (HERE / file).read_text() if file else ""
        for name in (name for name in own if not re.search(rf"\b{name}\(", source)):
            body = "static char handle[64]; *out = handle;" if _MAKES_HANDLE.search(name) else ""
            source += f"int {name}(void **out) {{ {body} return 0; }}\n"
        flags = [f"-Wl,-soname,{library}"]
        if versions := set(own.values()) - {""}:
            blocks = (
                f"{v} {{ {' '.join(f'{name};' for name in own if own[name] == v)} }};" for v in versions
            )
            (folder / "versions").write_text("\n".join(blocks))
            flags.append(f"-Wl,--version-script,{folder / 'versions'}")
        compile_library(source, folder / library, *flags)


def compile_library(source, path, *flags):
    command = ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags]
    subprocess.run(command, input=source, text=True, check=True)
