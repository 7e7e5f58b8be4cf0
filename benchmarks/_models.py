"""Models, and real inputs for them that need no data set. It needs transformers, scikit-image and scikit-learn."""

import re
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _unit(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution]


class _DenseBlock(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(*_unit(width + 32 * index, 128, 1), *_unit(128, 32, 3)) for index in range(depth)
        )

    def forward(self, x):
        parts = [x]
        for layer in self.layers:
            parts.append(layer(torch.cat(parts, 1)))
        return torch.cat(parts, 1)


def densenet121() -> nn.Module:
    """With random weights, which serve for timing."""
    layers = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for width, depth in ((64, 6), (128, 12), (256, 24)):
        joined = width + 32 * depth
        layers += [_DenseBlock(width, depth), *_unit(joined, joined // 2, 1), nn.AvgPool2d(2)]
    layers += [_DenseBlock(512, 16), nn.BatchNorm2d(1024), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 1000)).eval()


def resnet50() -> nn.Module:
    """microsoft/resnet-50 as a plain sequence of its own modules, which FX can trace."""
    from transformers import AutoModelForImageClassification

    whole = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    stem, stages = whole.resnet.embedder, whole.resnet.encoder.stages
    return nn.Sequential(stem.embedder, stem.pooler, *stages, whole.resnet.pooler, whole.classifier).eval()


class SentenceEncoder(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.encoder = AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
        self.eval()

    def forward(self, tokens, mask):
        hidden = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def photographs(half: int, crops: int) -> torch.Tensor:
    """Random crops of one half, 0 or 1, of the photographs in scikit-image and scikit-learn, as ImageNet's are fed."""
    import skimage.data
    from sklearn.datasets import load_sample_images

    names = "astronaut chelsea coffee rocket camera clock coins hubble_deep_field retina grass brick gravel"
    images = [getattr(skimage.data, name)() for name in names.split()]
    images += [*load_sample_images().images, skimage.data.stereo_motorcycle()[0], skimage.data.immunohistochemistry()]
    generator, views = torch.Generator().manual_seed(half), []
    for image in images[half::2]:
        pixels = torch.atleast_3d(torch.tensor(image)).expand(-1, -1, 3).permute(2, 0, 1)[None] / 255
        for size, top, left in torch.rand(crops, 3, generator=generator).tolist():
            side = int(min(pixels.shape[2:]) * (0.6 + 0.4 * size))
            y, x = int(top * (pixels.shape[2] - side)), int(left * (pixels.shape[3] - side))
            views.append(F.interpolate(pixels[..., y : y + side, x : x + side], 224, mode="bilinear", antialias=True))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((torch.cat(views) - mean) / deviation).contiguous()


def sentences(half: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens and masks, 64 wide, of one half of the sentences in Python's built-in language reference."""
    from transformers import AutoTokenizer

    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,;-]{40,240}\.", text)))[half::2]
    chosen = found[:: len(found) // count][:count]
    encoded = AutoTokenizer.from_pretrained(MINILM)(chosen, padding="max_length", truncation=True, max_length=64)
    return torch.tensor(encoded["input_ids"]), torch.tensor(encoded["attention_mask"])


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, x):
        return self.model(x).logits


def vit() -> nn.Module:
    from transformers import AutoModelForImageClassification

    return Logits(AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))
