"""A program and its signature as JSON values. A JSON object is always one tag and its content."""

import dataclasses
from typing import Any

import torch

from opwright.quant._errors import QuantizationError
from opwright.quant._module import Agreement, Layer
from opwright.quant._program import Program, Ref, Step
from opwright.quant._signature import Signature
from opwright.quant._source import Source
from opwright.quant._structure import Fields, named_tuple

#: A record is stored as the list of its fields, so their order is part of the format.
_RECORDS: dict[str, Any] = {
    "ref": Ref,
    "step": Step,
    "program": Program,
    "signature": Signature,
    "layer": Layer,
    "source": Source,
    "agreement": Agreement,
}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}
_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def encode(value: Any) -> Any:
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if type(value) in _TAGS:
        return {_TAGS[type(value)]: [encode(getattr(value, each.name)) for each in dataclasses.fields(value)]}
    if isinstance(value, dict):
        return {"fields" if isinstance(value, Fields) else "dict": encode([list(pair) for pair in value.items()])}
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None)
        return {"named": [list(names), encode(list(value))]} if names else {"tuple": encode(list(value))}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, _TORCH_CONSTANTS):
        return {"torch": str(value).removeprefix("torch.")}
    raise QuantizationError(f"the model passes a {type(value).__name__} to an operator, which cannot be stored")


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    content = decode(content)
    if tag in _RECORDS:
        return _RECORDS[tag](*content)
    if tag == "torch" and isinstance(vars(torch)[content], _TORCH_CONSTANTS):
        return vars(torch)[content]
    if tag == "named":
        return named_tuple(tuple(content[0]))(*content[1])
    if tag == "complex":
        return complex(*content)
    makers: dict[str, Any] = {"dict": dict, "fields": Fields, "tuple": tuple, "device": torch.device}
    return makers[tag](content)
