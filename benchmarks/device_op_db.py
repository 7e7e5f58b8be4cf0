"""How many of op_db's dense float32 operators give the CPU's answer on the simulated GPU, and the same gradients.

    opwright simulate benchmarks/device_op_db.py [SAMPLES]

An operator counts if each of its first samples that runs on the CPU gives the same answer on the device.
"""

import itertools
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

#: Their values are not defined.
UNWRITTEN = ("empty", "new_empty", "resize")


def moved(value, device):
    if isinstance(value, torch.Tensor):
        flat = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
        copy = flat.as_strided(value.shape, value.stride(), value.storage_offset())
        return copy.requires_grad_(value.requires_grad)
    return device if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value


def answer(op, sample, device):
    # This operator takes its indices on the host, on a GPU too.
    args = sample.args if op.name == "tensor_split" else tree_map(lambda each: moved(each, device), sample.args)
    first, kwargs = tree_map(lambda each: moved(each, device), (sample.input, sample.kwargs))
    torch.manual_seed(0)
    results = tree_leaves(op(first, *args, **kwargs))
    inputs, outputs = (
        [each for each in tree_leaves(side) if getattr(each, "requires_grad", False)]
        for side in ((first, args, kwargs), results)
    )
    if inputs and outputs:
        total = sum(each.abs().sum() for each in outputs)
        results += torch.autograd.grad(total, inputs, materialize_grads=True)
    return [each.shape for each in results] if op.name.startswith(UNWRITTEN) else results


def difference(op, count):
    """None if it has no dense sample that runs on the CPU."""
    samples = op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)
    compared = False
    for sample in itertools.islice(samples, count):
        try:
            expected = answer(op, sample, "cpu")
        except Exception:
            continue
        tensors = [each for each in tree_leaves((sample.input, sample.args, expected)) if torch.is_tensor(each)]
        if any(each.layout != torch.strided for each in tensors):
            continue
        try:
            torch.testing.assert_close(answer(op, sample, "cuda"), expected, check_device=False, equal_nan=True)
        except Exception as error:
            return f"{type(error).__name__}: {str(error).splitlines()[0][:150]}"
        compared = True
    return "" if compared else None


def main():
    warnings.simplefilter("ignore")
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    ops = [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]
    found = {op.full_name: difference(op, count) for op in ops}
    for name, text in found.items():
        if text:
            print(f"{name}: {text}")
    same, compared = sum(text == "" for text in found.values()), sum(text is not None for text in found.values())
    print(f"{same} of {compared} operators ({same / compared:.1%}) on torch {torch.__version__}")


if __name__ == "__main__":
    main()
