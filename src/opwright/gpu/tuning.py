"""Which configuration an autotuned kernel takes, where a GPU would take the fastest."""

from dataclasses import dataclass, field


@dataclass
class Tuning:
    #: Each kernel takes the configuration with this number.
    number: int = 0
    #: Tuning runs a kernel on the caller's own tensors. A GPU does so once for each key, and this at every launch.
    is_always_rehearsed: bool = True
    #: The most that any of them has, and the one that each took.
    count: int = 1
    chosen: dict[str, str] = field(default_factory=dict)

    def choose(self, count: int) -> int:
        self.count = max(self.count, count)
        return self.number % count
