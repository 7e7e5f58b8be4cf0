"""Four real models as tasks for `opwright verify`. The variable MODEL chooses one. It needs transformers."""

import os

import torch
import transformers

_MODELS = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
}
NAMES = list(_MODELS)
_TEXT = (
    "A compiler may fuse two operators into one kernel, and the answer is then rounded in another way. That is no"
    " fault. But if it drops a term or takes another axis, the model is wrong, and nothing raises an error."
)


def load():
    kind, name = _MODELS[os.environ["MODEL"]]
    options = {"use_cache": False} if "CausalLM" in kind else {}
    return getattr(transformers, kind).from_pretrained(name, **options).eval()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = load()
        self.eval()

    def forward(self, x):
        return self.model(x)


def get_inputs():
    kind, name = _MODELS[os.environ["MODEL"]]
    if "Image" in kind:
        return [torch.randn(1, 3, 224, 224)]
    return [transformers.AutoTokenizer.from_pretrained(name)(_TEXT, return_tensors="pt").input_ids]
