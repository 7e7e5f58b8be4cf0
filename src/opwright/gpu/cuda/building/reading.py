"""A source with the user's own headers and macros expanded, and every other header still to be included."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from opwright.gpu.cuda.building.tools import cxx, run, toolkit, torch_folder

_INCLUDE = re.compile(r'\s*#\s*include\s*(?P<spelling>[<"](?P<name>[^>"]+)[>"])')
_ONCE = re.compile(r"^[ \t]*#\s*pragma\s+once.*", re.MULTILINE)
_HIDDEN = "#pragma opwright_include"
#: Headers that guard themselves may include each other.
_DEEPEST = 12


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def with_own_headers(path: Path, name: str, folders: Sequence[Path], within: Sequence[Path] = ()) -> str:
    """`name` is what messages call the file. The result is all that the build depends on."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [f"#line 1 {_quoted(name)}"]
    for number, line in enumerate(_ONCE.sub("", text).splitlines(), 1):
        if not (found := _INCLUDE.match(line)):
            lines.append(line)
            continue
        places = [path.parent, *folders] if found["spelling"].startswith('"') else folders
        header = next((each.resolve() for place in places if (each := place / found["name"]).is_file()), None)
        if header is None or header.is_relative_to(toolkit()) or header.is_relative_to(torch_folder()):
            lines.append(f"{_HIDDEN} <{found['name']}>")
        elif header in within or len(within) > _DEEPEST:
            lines.append("")
        else:
            inner = with_own_headers(header, str(header), folders, (*within, header))
            lines += [inner, f"#line {number + 1} {_quoted(name)}"]
    if not _ONCE.search(text):
        return "\n".join(lines)
    guard = f"OPWRIGHT_ONCE_{zlib.crc32(bytes(path))}"
    return "\n".join([f"#ifndef {guard}", f"#define {guard}", *lines, "#endif"])


def _versions() -> list[str]:
    headers = (toolkit() / "include" / "cuda_runtime_api.h").read_text(errors="replace")
    version = int(re.findall(r"#define\s+CUDART_VERSION\s+(\d+)", headers)[0])
    major, minor = divmod(version // 10, 100)
    torch = re.findall(r"(\d+)\.(\d+)", (torch_folder() / "version.py").read_text())[0]
    macros = {"CUDART_VERSION": version, "CUDA_VERSION": version, "__CUDACC_VER_MAJOR__": major}
    macros |= {"__CUDACC_VER_MINOR__": minor, "TORCH_VERSION_MAJOR": torch[0], "TORCH_VERSION_MINOR": torch[1]}
    return [f"-D{name}={value}" for name, value in macros.items()]


def expanded(text: str, macros: Sequence[str], folder: Path) -> str:
    """The user's macros are defined in it too, since a header may read them."""
    (folder / "source.cpp").write_text(text, encoding="utf-8")
    run([*cxx(), "-E", "-dD", "-w", "-std=c++20", *_versions(), *macros, "source.cpp", "-o", "source.ii"], folder)
    output = (folder / "source.ii").read_text(encoding="utf-8", errors="replace")
    # Before the first line that names the user's file come the compiler's own macros.
    output = output[next(re.finditer(r'^# \d+ "(?!<|source\.cpp|/usr/)', output, re.MULTILINE)).start() :]
    return re.sub(r'^# (\d+ ".*")[ \d]*$', r"#line \1", output, flags=re.MULTILINE).replace(_HIDDEN, "#include")
