"""Splitting a run between machines that do not talk to each other."""

import hashlib
import re
from dataclasses import dataclass

from opwright.core.errors import UsageError

_MOST_SHARDS = 4096
#: One check of one operator is spread over at most this many shards, since each of them has to plan all of it.
_SPREAD = 8


def _hash(*words: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(words).encode(), digest_size=8).digest(), "big")


@dataclass(frozen=True)
class Shard:
    """A case's shard depends on its operator, check and id alone."""

    index: int = 1
    count: int = 1

    @staticmethod
    def parse(text: str) -> "Shard":
        parts = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not parts or not 1 <= int(parts[1]) <= int(parts[2]) <= _MOST_SHARDS:
            raise UsageError(f"--shard takes I/N with 1 <= I <= N <= {_MOST_SHARDS}, such as 2/4, and not {text!r}")
        return Shard(int(parts[1]), int(parts[2]))

    def _place(self, op: str, check: str) -> int:
        return (self.index - _hash(op, check)) % self.count

    def touches(self, op: str, check: str) -> bool:
        return self._place(op, check) < _SPREAD

    def holds(self, op: str, check: str, name: str) -> bool:
        """`name` is a case's id, or a name that is shared by cases which must stay together."""
        return self.count == 1 or self._place(op, check) == _hash(op, check, name) % min(_SPREAD, self.count)
