"""Runs an encoder-decoder's program in parts, so that generating does the encoder's work only once."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch import Tensor

from opwright.quant._passes.lower import directly, lower
from opwright.quant._program import Program, Ref, refs_in

Values = Mapping[str, Any]


class _Part:
    """The steps that lead from some known values to some outputs."""

    def __init__(self, whole: Program, constants: Values, known: Collection[str], outputs: list[Any]) -> None:
        wanted, steps = set(refs_in(outputs)), []
        for step in reversed(whole.steps):
            if step.name in wanted and step.name not in known:
                steps.append(step)
                wanted.update(refs_in([step.args, step.kwargs]))
        self.inputs = [name for name in known if name in wanted]
        self._run = lower(Program(self.inputs, steps[::-1], outputs), constants, directly)

    def __call__(self, values: Values) -> list[Any]:
        return self._run(*(values[name] for name in self.inputs))


class Stages:
    """The program's last output is the encoder's. Each stage takes all of the program's inputs."""

    def __init__(self, program: Program, constants: Values, encoder_inputs: Sequence[str]) -> None:
        steps, encoded = {step.name: step for step in program.steps}, program.outputs[-1]
        # The decoder reads what this copy is made of.
        if steps[encoded.name].op == "aten.contiguous.default":
            encoded = steps[encoded.name].args[0]
        self._encoded: str = encoded.name
        fixed = dict.fromkeys(encoder_inputs)
        for step in program.steps:
            is_batch_size = step.op == "aten.sym_size.int" and step.args[0].name in program.inputs and not step.args[1]
            if is_batch_size or all(name in fixed or name in constants for name in refs_in([step.args, step.kwargs])):
                fixed[step.name] = None
        self._decode = _Part(program, constants, dict.fromkeys([*program.inputs, *fixed]), program.outputs)
        self._carried = [name for name in self._decode.inputs if name in steps]
        self._start = _Part(program, constants, [*program.inputs, self._encoded], list(map(Ref, self._carried)))
        self._encode = _Part(program, constants, program.inputs, [encoded])

    def encode(self, inputs: Values) -> Tensor:
        return self._encode(inputs)[0]

    def start(self, inputs: Values, encoded: Tensor) -> Values:
        """What is the same for every token, such as the keys and values that the decoder makes of `encoded`."""
        return dict(zip(self._carried, self._start({**inputs, self._encoded: encoded}), strict=True))

    def decode(self, inputs: Values, started: Values) -> list[Any]:
        return self._decode({**inputs, **started})
