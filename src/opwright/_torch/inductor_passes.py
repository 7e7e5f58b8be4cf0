"""Seeing which of Inductor's rewrites change a graph, and turning a rewrite or an optimisation off."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

#: What scheduling and code generation may leave out, and the settings that make them. The narrowest come first.
OPTIMISATIONS: dict[str, dict[str, Any]] = {
    "reuse of buffers": {"inplace_buffers": False, "allow_buffer_reuse": False},
    "choice of layouts": {"layout_optimization": False, "comprehensive_padding": False},
    "vectorisation": {"cpp.simdlen": 1},
    "fusion": {"max_fusion_size": 1, "realize_opcount_threshold": 0, "epilogue_fusion": False},
}


def with_settings(settings: dict[str, Any]) -> AbstractContextManager[Any]:
    from torch._inductor import config

    patched: AbstractContextManager[Any] = config.patch(settings)
    return patched


def _pattern_name(entry: Any) -> str:
    """The many variants of one fusion, such as attention's, are numbered. They count as one."""
    name = getattr(entry, "pattern_name", None) or getattr(getattr(entry, "handler", None), "__name__", "a pattern")
    return re.sub(r"_\d+(_\w+)?$|_(inference|training)$", "", name)


@contextmanager
def watching_rewrites(without: str = "") -> Iterator[list[str]]:
    """Gives the names of the patterns and passes that change a graph, in order. The one named is not applied."""
    from torch._inductor import pattern_matcher
    from torch.fx.passes.graph_transform_observer import GraphTransformObserver

    applied: list[str] = []

    def watched_pattern(apply: Callable[..., None]) -> Callable[..., None]:
        def run(entry: Any, *args: Any) -> None:
            if (name := _pattern_name(entry)) != without:
                applied.append(name)
                apply(entry, *args)

        return run

    def watched_pass(apply: Callable[..., Any]) -> Callable[..., Any]:
        def run(observer: Any, function: Callable[..., Any]) -> Any:
            if observer.passname == without:
                return None
            before, count = str(observer.gm.graph), len(applied)
            # It is listed before it runs, since it may raise.
            applied.append(observer.passname)
            result = apply(observer, function)
            has_patterns = len(applied) > count + 1
            if has_patterns or str(observer.gm.graph) == before:
                del applied[count]
            return result

        return run

    with ExitStack() as stack:
        for kind in pattern_matcher.PatternEntry.__subclasses__():
            stack.enter_context(patch.object(kind, "apply", watched_pattern(kind.apply)))
        for name in ("apply_graph_pass", "apply_gm_pass"):
            watched = watched_pass(getattr(GraphTransformObserver, name))
            stack.enter_context(patch.object(GraphTransformObserver, name, watched))
        yield applied
