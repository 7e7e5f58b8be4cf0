"""PyTorch's OpInfo database. Importing it freezes backend flags and initialises CUDA, so only workers do."""

from typing import Any

from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, ReductionOpInfo, UnaryUfuncInfo


def entries() -> list[Any]:
    return list(op_db)


def takes_any_values(entry: Any) -> bool:
    return isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo, ReductionOpInfo))
