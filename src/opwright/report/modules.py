"""A model's modules as a tree, with what is wrong or fell back in each."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from opwright.report.summary import Summary


@dataclass
class ModuleTree:
    children: dict[str, "ModuleTree"] = field(default_factory=dict)
    #: The status and the cause of each failure that this module's own calls have.
    faults: dict[tuple[str, str], None] = field(default_factory=dict)

    def lines(self, depth: int = 0) -> Iterator[str]:
        for name, child in self.children.items():
            faults = "; ".join(f"{status}: {cause}" for status, cause in child.faults)
            yield f"{'  ' * depth}{name}  {faults}".rstrip()
            yield from child.lines(depth + 1)

    def merge_chains(self) -> None:
        """A module that only leads to another is shown in one line with it."""
        merged = {}
        for name, child in sorted(self.children.items(), key=lambda item: (len(item[0]) * item[0].isdigit(), item[0])):
            child.merge_chains()
            if len(child.children) == 1 and not child.faults:
                ((inner, child),) = child.children.items()
                name = f"{name}.{inner}"
            merged[name] = child
        self.children = merged


def module_tree(summary: Summary) -> ModuleTree:
    """Only the modules that have a fault, and those that hold them."""
    root = ModuleTree()
    for group in summary.groups.values():
        example = group.example
        culprit = example.explanation.culprit
        blamed = f", from {culprit.names}" if culprit and example.status != "fallback" else ""
        for path in group.modules:
            node = root
            for name in path.split("."):
                node = node.children.setdefault(name, ModuleTree())
            node.faults[
                "limit" if not example.binding else "known" if example.excuse else example.status,
                example.headline + blamed,
            ] = None
    root.merge_chains()
    return root
