"""How much may be simulated."""

import math
import time
from dataclasses import dataclass

#: A few seconds' worth.
_DEFAULT = 4_000_000_000


@dataclass
class Budget:
    """Work is counted in elements, so that a verdict does not depend on the machine's speed."""

    most: float = _DEFAULT
    spent: int = 0
    #: Where time is limited instead: the process's CPU time at which it is up.
    deadline: float = math.inf

    @property
    def is_exhausted(self) -> bool:
        return self.spent > self.most

    def allows(self, seconds: float) -> bool:
        return time.process_time() + seconds <= self.deadline
