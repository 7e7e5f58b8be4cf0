"""Writing files whole or not at all, and telling the user's files from installed ones."""

import os
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

#: The folders of installed packages. A module anywhere else is the user's own.
INSTALLED = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")})


def is_users_file(file: str | None) -> bool:
    return bool(file) and not str(file).startswith((*INSTALLED, "<"))


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Readers see the old file or the new one. A link is followed, and permissions are kept."""
    path = path.resolve()
    temporary = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def leftovers(path: Path) -> Iterator[Path]:
    """What a kill in the middle of `write_atomically` leaves."""
    return path.parent.glob(f".{path.name[:40]}.*.tmp")
