"""`opwright_xla`, with its counters as the evidence. It joins by entry point, as a vendor's backend would."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

from opwright.backends.dynamo import Compile
from opwright.core.backend import Arithmetic, Evidence
from opwright.core.errors import UsageError


class OpwrightXla(Compile):
    arithmetic = Arithmetic(flush_to_zero=True)
    packages = ("jax", "jaxlib")
    # Each case runs its whole batch, and XLA has little fixed cost to share.
    batch_size = 8

    def __init__(self) -> None:
        # Else JAX may look for a TPU by asking a cloud metadata server.
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
        try:
            self._xla = importlib.import_module("opwright.xla")
        except ImportError as error:
            raise UsageError(str(error)) from error
        super().__init__("opwright_xla")

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        evidence, before = Evidence(), self._xla.counters()
        yield evidence
        grown = [name for name, count in self._xla.counters().items() if count > before.get(name, 0)]
        evidence.fell_back = [name for name in grown if name.startswith("aten::")]
        if grown:
            evidence.native = not evidence.fell_back

    def reset(self) -> None:
        super().reset()
        importlib.import_module("opwright.xla._executable").forget_programs()

    def script_evidence(self) -> tuple[str, str]:
        return "import opwright.xla", '[name for name in opwright.xla.counters() if name.startswith("aten::")]'
