"""The user's files, read on their machine and written under a folder on another."""

from dataclasses import dataclass, replace
from pathlib import Path

from opwright.core.errors import UsageError
from opwright.core.loading import is_file_name, path_of, with_file
from opwright.core.setup import Setup
from opwright.runner.transport.user_files import backend_source, own_files, sources_of

_MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class FileBundle:
    #: All paths are absolute ones of the user's machine.
    files: dict[str, bytes]
    cwd: str
    #: Where each file that the set-up names is.
    named: dict[str, str]

    @staticmethod
    def of(setup: Setup) -> "FileBundle":
        paths = own_files(setup)
        if (size := sum(path.stat().st_size for path in paths)) > _MOST_BYTES:
            raise UsageError(
                f"--scheduler sends at most {_MOST_BYTES >> 20} MiB of your files, and these are {size >> 20} MiB."
                " Install them on the workers as a package"
            )
        named = {name: str(path_of(name)) for name in sources_of(setup) if is_file_name(name)}
        return FileBundle({str(path): path.read_bytes() for path in paths}, str(Path.cwd()), named)

    def write_under(self, root: str) -> None:
        Path(root + self.cwd).mkdir(parents=True, exist_ok=True)
        for path, content in self.files.items():
            Path(root + path).parent.mkdir(parents=True, exist_ok=True)
            Path(root + path).write_bytes(content)

    def setup_under(self, root: str, setup: Setup) -> Setup:
        def moved(source: str) -> str:
            return root + self.named[source] if source in self.named else source

        return replace(
            setup,
            source=setup.source.with_files(moved),
            backend=with_file(setup.backend, backend_source(setup.backend) or setup.backend, moved),
            imports=tuple(map(moved, setup.imports)),
        )

    def script_under(self, root: str, script: str) -> str:
        """A repro script that imports the copies under `root`."""
        for folder in {str(parent) for path in self.files for parent in Path(path).parents}:
            script = script.replace(f"sys.path.insert(0, {folder!r})", f"sys.path.insert(0, {root + folder!r})")
        return script
