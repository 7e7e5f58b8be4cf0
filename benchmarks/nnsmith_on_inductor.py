"""NNSmith's own fuzzing loop, with Inductor as its backend. It needs `pip install nnsmith`.

python benchmarks/nnsmith_on_inductor.py MINUTES FOLDER

Its release has no backend for torch.compile, so this adds one. Everything else is at NNSmith's defaults.
"""

import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import torch
from multipledispatch import dispatch
from nnsmith.backends.factory import BackendFactory
from nnsmith.cli import fuzz
from nnsmith.materialize.torch import TorchModel
from nnsmith.narrow_spec import auto_opset
from omegaconf import OmegaConf
from torch.fx.experimental.proxy_tensor import make_fx


class Inductor(BackendFactory):
    system_name, version = "inductor", torch.__version__

    @dispatch(TorchModel)
    def make_backend(self, model):
        net = model.torch_model.eval()
        # It reads values to log them and to search for finite inputs, and neither can be traced.
        net.debug_numeric = lambda _: None
        net.use_gradient = net.check_intermediate_numeric = False

        @torch.no_grad()
        def run(inputs):
            tensors = [torch.from_numpy(each) for each in inputs.values()]
            torch.compiler.reset()
            # The model interprets a list of operators, which Dynamo would not capture whole.
            graph = make_fx(lambda *each: net(*each))(*tensors)
            outputs = torch.compile(graph, fullgraph=True)(*tensors)
            return {
                name: each.detach().resolve_conj().numpy() for name, each in zip(net.output_like, outputs, strict=True)
            }

        return run


def main() -> None:
    minutes, folder = sys.argv[1:]
    torch.set_num_threads(1)
    settings = OmegaConf.load(Path(fuzz.__file__).parents[1] / "config" / "main.yaml")
    settings.model.type, settings.fuzz.time, settings.fuzz.root = "torch", int(float(minutes) * 60), folder
    settings.fuzz.seed = 1
    # It would first compile each operator in each dtype, only to leave out those that fail.
    with (
        patch.object(BackendFactory, "init", lambda *_, **__: Inductor("cpu", True)),
        patch.object(fuzz, "auto_opset", lambda model, _, **options: auto_opset(model, None, **options)),
    ):
        loop = fuzz.FuzzingLoop(settings)
    loop.run()
    print(f"{loop.status.n_testcases} programs, {loop.status.n_testcases / float(minutes):.0f} a minute")
    print(Counter(path.name.split("-", 1)[1].rsplit("-", 1)[0] for path in Path(folder).glob("bug-*")))


if __name__ == "__main__":
    main()
