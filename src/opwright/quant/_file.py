"""A quantized model on disk: a safetensors file, with the program as JSON in its metadata. Nothing is pickled."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from opwright._files import write_atomically
from opwright.quant._codec import decode, encode
from opwright.quant._errors import QuantizationError
from opwright.quant._module import QuantizedModule
from opwright.quant._program import Program, function_called, refs_in

_FORMAT, _VERSION = "opwright.quant", 3


def _digest(model: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(model.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()


def save(module: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a quantized model to one file. An earlier file there is replaced only once the new one is whole."""
    if not isinstance(module, QuantizedModule):
        raise QuantizationError(f"save takes a quantized model, and this is {type(module).__name__}")
    parts = [module._program, module._signature, module._layers, module._source, module._agreement]
    model, tensors = json.dumps(encode(parts)), module._constants
    metadata = {"format": _FORMAT, "version": str(_VERSION), "model": model, "sha256": _digest(model, tensors)}
    try:
        content = safetensors.torch.save(tensors, metadata)
    except (KeyError, safetensors.SafetensorError) as error:
        raise QuantizationError(f"a tensor of the model cannot be stored: {error}") from error
    try:
        write_atomically(Path(path).expanduser(), content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def load(path: str | os.PathLike[str]) -> torch.nn.Module:
    """Read what `save` wrote. It needs none of the model's source, and runs nothing from the file."""
    source = Path(path).expanduser()
    # This gives the usual errors for a missing file or a folder.
    source.open("rb").close()
    try:
        with safetensors.safe_open(source, "pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            # Copies, so that the model does not depend on the file staying as it is.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118  It is no dict.
    except safetensors.SafetensorError as error:
        raise QuantizationError(f"{path} is damaged, or was not written by opwright.quant.save: {error}") from error
    if _digest(metadata.get("model", ""), tensors) != metadata.get("sha256"):
        raise QuantizationError(f"{path} is damaged: its checksum does not match")
    try:
        # Version 1 ends after the layers, and the records of version 2 lack their last fields.
        program, *parts = decode(json.loads(metadata["model"]))
        _check_program(program, set(tensors))
        return QuantizedModule(program, tensors, *parts)
    except QuantizationError as error:
        raise QuantizationError(f"{path}: {error}") from None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise QuantizationError(f"{path} is damaged: its program cannot be read ({error!r})") from error


def _check_format(path: object, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != _FORMAT:
        raise QuantizationError(f"{path} holds tensors, but was not written by opwright.quant.save")
    if metadata.get("version") not in [str(each) for each in range(1, _VERSION + 1)]:
        raise QuantizationError(
            f"{path} has format version {metadata.get('version')!r}, and this opwright reads up to version {_VERSION}."
            " Upgrade opwright"
        )


def _check_program(program: Program, constants: set[str]) -> None:
    known = {*constants, *program.inputs}
    for step in program.steps:
        function_called(step.op)
        for branch in step.args:
            if isinstance(branch, Program):
                _check_program(branch, set())
        if missing := set(refs_in([step.args, step.kwargs])) - known:
            raise KeyError(missing.pop())
        known.add(step.name)
