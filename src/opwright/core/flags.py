"""Settings that know their flag, so that the command which reruns a case is spelt from the settings themselves."""

from dataclasses import field, fields
from typing import Any, TypeVar

_T = TypeVar("_T")


def flag(name: str, default: _T, *, repeated: bool = False) -> _T:
    """A dataclass field that a rerun needs. A tuple is spelt with commas, unless its flag is `repeated`."""
    return field(default=default, metadata={"flag": name, "repeated": repeated})


def flags_of(settings: Any) -> list[str]:
    """The words for each such field that is not at its default."""
    words = []
    for each in fields(settings):
        name, value = each.metadata.get("flag"), getattr(settings, each.name)
        if name is None or value == each.default:
            continue
        if value is True:
            words.append(name)
        elif each.metadata["repeated"]:
            words += [word for item in value for word in (name, item)]
        else:
            words += [name, ",".join(value) if isinstance(value, tuple) else str(value)]
    return words
