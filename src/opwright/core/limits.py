"""Limits on what users give us. Each is far above real use, and input past one is refused before it costs time."""

import re

from opwright.core.errors import UsageError

#: Arrays and objects inside each other in JSON. tomlkit has the same limit for values, and for a dotted key's parts.
MOST_NESTING = 100
MOST_SEED_DIGITS = 100
#: Characters in a query or a case's id.
LONGEST_QUERY = 10_000
MOST_EXPECTATIONS = 20_000
MOST_PAIRS = 100_000
LARGEST_EXPECTATIONS_FILE = 4 << 20
#: Characters in one line of results.jsonl, and in each of a run's other files.
LONGEST_JSON = 16 << 20

_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]')


def checked_seed(seed: int) -> int:
    if abs(seed) >= 10**MOST_SEED_DIGITS:
        raise UsageError(f"a seed has at most {MOST_SEED_DIGITS} digits")
    return seed


def check_query_length(text: str, what: str) -> None:
    if len(text) > LONGEST_QUERY:
        raise UsageError(f"{what} has at most {LONGEST_QUERY:,} characters, and {text[:40]!r}... has {len(text):,}")


def check_json(text: str) -> None:
    """Raises ValueError for text that is too long or nested too deeply to be given to the parser."""
    if len(text) > LONGEST_JSON:
        raise ValueError(f"it is longer than the limit of {LONGEST_JSON >> 20} MiB")
    if text.count("[") + text.count("{") <= MOST_NESTING:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > MOST_NESTING:
            raise ValueError(f"it is nested more deeply than the limit of {MOST_NESTING} levels")
