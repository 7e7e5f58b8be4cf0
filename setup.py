"""Builds the one C++ extension. If that fails, the package installs without it."""

import os
import platform
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

SOURCES = Path("src/opwright/kernels/csrc")
VECTORISED = SOURCES / "vectorised.cpp"
FLAGS = ["-std=c++17", "-O2", "-ftree-vectorize", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden", "-g0"]
# GCC 12's own AVX-512 header sets off the first, thousands of times.
FLAGS += ["-Wno-maybe-uninitialized", "-Wno-uninitialized", "-Wno-psabi"]
#: The module picks one of these when it is imported.
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["avx512"] = [*INSTRUCTION_SETS["avx2"], "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
#: For sanitizers. They come last, so that they win.
EXTRA_FLAGS = shlex.split(os.environ.get("OPWRIGHT_BUILD_FLAGS", ""))


class BuildKernels(build_ext):
    def openmp_flags(self) -> list[str]:
        """Apple's compiler has no OpenMP, and the kernels then run on one thread."""
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cpp")
            probe.write_text("#include <omp.h>\nint probe() { return omp_get_max_threads(); }\n")
            try:
                self.compiler.compile([str(probe)], output_dir=folder, extra_postargs=["-fopenmp"])
            except CCompilerError:
                return []
        return ["-fopenmp"]

    def build_extension(self, extension: Extension) -> None:
        shared = [*self.openmp_flags(), *EXTRA_FLAGS]

        def compile_for(name: str) -> str:
            flags = [*FLAGS, *INSTRUCTION_SETS[name], f"-DINSTRUCTION_SET={name}", *shared]
            return self.compiler.compile([str(VECTORISED)], f"{self.build_temp}/{name}", extra_postargs=flags)[0]

        with ThreadPoolExecutor() as pool:
            extension.extra_objects = list(pool.map(compile_for, INSTRUCTION_SETS))
        extension.extra_compile_args = [*FLAGS, *shared]
        extension.extra_link_args = shared
        self.force = True
        super().build_extension(extension)


setup(
    ext_modules=[
        Extension(
            "opwright.kernels._native",
            sources=sorted(str(path) for path in SOURCES.rglob("*.cpp") if path != VECTORISED),
            depends=sorted(str(path) for path in (VECTORISED, *SOURCES.rglob("*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            py_limited_api=True,
            language="c++",
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
