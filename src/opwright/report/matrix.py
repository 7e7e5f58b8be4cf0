"""Support by operator and dtype, from the results of the `dtypes` check."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from opwright.checks import spec_of
from opwright.core.names import DTYPES
from opwright.core.result import Result
from opwright.report.terminal import plain, table
from opwright.report.todo import ONLY_PROBED

_SHORT = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2", "bfloat16": "bf16", "bool": "bool"}
_CELLS = {
    "native": ("yes", "green", "it runs natively"),
    "supported": ("ok", "green", "it runs, with no evidence of where"),
    "fallback": ("fall", "yellow", "it runs, but it fell back"),
    "partial": ("part", "yellow", "partly supported: some calls raise"),
    "wrong": ("WRONG", "bold red", "it runs and gives a wrong answer"),
    "unsupported": ("-", "dim", "unsupported (missing)"),
    None: ("?", "dim", "not tried, because eager CPU has no answer"),
}
_EXPLAINED = ("partial", "wrong", "fallback")


def short_dtype(dtype: str) -> str:
    return _SHORT.get(dtype) or dtype[0] + "".join(filter(str.isdigit, dtype))


def matrix_lines(results: Iterable[Result]) -> Iterator[Text]:
    cells = {
        (result.op, result.dtype): result for result in results if spec_of(result.check).per_dtype and result.dtype
    }
    ops = sorted({op for op, _ in cells})
    dtypes = [dtype for dtype in DTYPES if any((op, dtype) in cells for op in ops)]

    def cell(op: str, dtype: str) -> Text:
        return Text(*_CELLS[cells[op, dtype].probes.support][:2]) if (op, dtype) in cells else Text()

    yield from table(
        ["operator", *map(short_dtype, dtypes)], [[plain(op), *(cell(op, dtype) for dtype in dtypes)] for op in ops]
    )
    yield Text()
    present = {result.probes.support for result in cells.values()}
    yield from (
        Text(f"{mark:>5}", style) + f"  {meaning}"
        for support, (mark, style, meaning) in _CELLS.items()
        if support in present
    )
    yield plain(ONLY_PROBED, "dim")
    explained: dict[tuple[str, str], list[Result]] = {}
    for key in ((op, dtype) for op in ops for dtype in dtypes):
        if key in cells and (cells[key].probes.support in _EXPLAINED or cells[key].status in ("crash", "timeout")):
            explained.setdefault(
                (key[0], cells[key].cause if cells[key].probes.support == "fallback" else key[1]), []
            ).append(cells[key])
    if explained:
        yield Text()
    for alike in explained.values():
        first = alike[0]
        where = "" if first.case in first.message else f" (on {first.case})"
        yield plain(f"{first.op} {', '.join(result.dtype for result in alike)}", "bold") + plain(
            f": {first.message}{where}"
        )
