"""Builds the kernels with CMake and Ninja, without importing torch.

The CUDA kernels are built where torch has CUDA; DGNN_FAST_CUDA=0 leaves them out, and 1 insists on
them. DGNN_FAST_WERROR=1 makes compiler warnings errors. CUDAARCHS names the GPU architectures, as
CMake spells them.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
WANT_CUDA = os.environ.get("DGNN_FAST_CUDA")
NVCC_PACKAGES = ("cuda-nvcc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm")
# For a machine with no GPU: V100, T4, A100 to RTX 40, H100, B200 and RTX 50.
USUAL_CARDS = (70, 75, 80, 90, 100, 120)


def find_torch() -> Path | None:
    """The torch that will load the kernels. pip's isolation hides it from `import` only."""
    installed = Path(sysconfig.get_path("platlib"), "torch")
    if (installed / "include").is_dir():
        return installed
    found = importlib.util.find_spec("torch")
    return Path(found.origin).parent if found and found.origin else None


def torch_version(torch: Path, field: str) -> tuple[int, ...]:
    """(major, minor) of `__version__` or `cuda`; empty for a torch without CUDA."""
    found = re.search(rf"^{field}\b.*= '(\d+)\.(\d+)", (torch / "version.py").read_text(), re.M)
    return tuple(map(int, found.groups())) if found else ()


def find_nvcc() -> str | None:
    """The user's choice, then a toolkit's, then the one from PyPI."""
    toolkits = (os.environ.get("CUDA_HOME", ""), "/usr/local/cuda")
    choices = [os.environ.get("CUDACXX", ""), "nvcc", *(f"{t}/bin/nvcc" for t in toolkits if t)]
    choices += [f"{folder}/nvidia/cu13/bin/nvcc" for folder in sys.path]
    return next(filter(None, map(shutil.which, choices)), None)


def wants_cuda(torch: Path | None) -> bool:
    """With no torch yet, pip will fetch PyPI's, which on Linux has CUDA."""
    if WANT_CUDA in ("0", "1"):
        return WANT_CUDA == "1"
    return bool(torch_version(torch, "cuda")) if torch else sys.platform == "linux"


def numbers_from(pattern: str, *command: str) -> set[int]:
    """The numbers in a tool's output, with any dot left out; none if the tool does not run."""
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return set()
    return {int(found.replace(".", "")) for found in re.findall(pattern, output, re.M)}


def architectures(cards: set[int], supported: set[int]) -> str:
    """Machine code for these cards, or the usual ones. PTX is only for cards that come later, as
    a driver older than nvcc cannot compile it.
    """
    if not cards:
        usual = [card for card in USUAL_CARDS if card in supported]
        return ";".join([*(f"{card}-real" for card in usual), f"{usual[-1]}-virtual"])
    codes = set()
    for card in cards:
        code = max((code for code in supported if code <= card), default=None)
        if code is None:
            print(f"warning: this nvcc cannot build for sm_{card}; use an older CUDA toolkit")
        else:  # Machine code also runs on later cards of its generation.
            codes.add(f"{code}-real" if code // 10 == card // 10 else f"{code}-virtual")
    return ";".join(sorted(codes)) or f"{min(supported)}-real"


def missing_requirements() -> list[str]:
    torch = find_torch()
    if torch and torch_version(torch, "__version__") < (2, 10):
        raise SystemExit("dgnn_fast needs torch 2.10 or newer: run `pip install -U torch` first")
    needed = [] if torch else ["torch>=2.10"]
    # PyPI's own torch for Linux is a CUDA 13 build, and PyPI has no nvcc for earlier ones.
    cuda = torch_version(torch, "cuda") if torch else (13, 0)
    if WANT_CUDA == "1":
        cuda = cuda or (13, 0)
    if sys.platform == "linux" and wants_cuda(torch) and cuda[:1] == (13,) and not find_nvcc():
        needed += [f"nvidia-{name}=={cuda[0]}.{cuda[1]}.*" for name in NVCC_PACKAGES]
    return needed


class BuildKernels(build_ext):
    def run(self) -> None:
        if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
            raise SystemExit(
                "dgnn_fast needs a C++20 compiler, and found none. Install one (Debian or Ubuntu: "
                "`apt install g++`; macOS: `xcode-select --install`), or name yours in CXX."
            )
        nvcc = find_nvcc() if wants_cuda(find_torch()) else None
        if WANT_CUDA == "1" and not nvcc:
            raise SystemExit("DGNN_FAST_CUDA=1, but there is no nvcc: put it on the PATH")
        folder = Path(self.build_temp).resolve()
        shutil.rmtree(folder, ignore_errors=True)  # its cache names an earlier build's tools
        try:
            self.compile(folder, nvcc)
        except subprocess.CalledProcessError:
            if not nvcc or WANT_CUDA == "1":
                raise
            self.warn("the build with CUDA failed; trying the CPU kernels alone")
            (folder / "_ops_cuda.so").unlink(missing_ok=True)
            self.compile(folder, None)

        target = Path(self.get_ext_fullpath("dgnn_fast._build")).parent
        target.mkdir(parents=True, exist_ok=True)
        for stale in target.glob("*.so"):
            stale.unlink()
        for library in folder.glob("*.so"):
            shutil.copy(library, target)

    def compile(self, folder: Path, nvcc: str | None) -> None:
        import pybind11

        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "TORCH_ROOT": find_torch(),
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "DGNN_WERROR": os.environ.get("DGNN_FAST_WERROR", "0"),
            "DGNN_CUDA": bool(nvcc),
        }
        if nvcc:
            options["CMAKE_CUDA_COMPILER"] = nvcc
            # PyPI's nvcc looks for its libraries in lib64, and ships them in lib.
            options["CMAKE_CUDA_FLAGS"] = f"-L{Path(nvcc).resolve().parent.parent / 'lib'}"
            if "CUDAARCHS" not in os.environ:
                query = "--query-gpu=compute_cap", "--format=csv,noheader"
                cards = numbers_from(r"^(\d+\.\d)$", "nvidia-smi", *query)
                supported = numbers_from(r"^sm_(\d+)$", nvcc, "--list-gpu-code") or {80}
                options["CMAKE_CUDA_ARCHITECTURES"] = architectures(cards, supported)
        defines = [f"-D{name}={value}" for name, value in options.items()]
        subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *defines], check=True)
        subprocess.run(["cmake", "--build", folder], check=True)


if __name__ == "__main__":
    setup(
        ext_modules=[Extension("dgnn_fast._build", sources=[])],
        cmdclass={"build_ext": BuildKernels},
        setup_requires=missing_requirements(),
    )
