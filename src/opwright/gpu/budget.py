"""How much may be simulated."""

from dataclasses import dataclass

#: A few seconds' worth.
_DEFAULT = 4_000_000_000


@dataclass
class Budget:
    """Work is counted in elements, so that a verdict does not depend on the machine's speed."""

    most: int = _DEFAULT
    spent: int = 0

    @property
    def is_exhausted(self) -> bool:
        return self.spent > self.most
