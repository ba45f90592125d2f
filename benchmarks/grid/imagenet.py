"""Two models with ImageNet's 1,000 classes, from the Hugging Face hub, and photos that packages bundle."""

from pathlib import Path

import numpy as np
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from transformers import ResNetForImageClassification

SIDE = 224
PATCH = 16
WIDTH = 192
HEADS = 3
DEPTH = 12


def photos() -> Tensor:
    """Return the centres of eight colour photos, as bytes."""
    bundled = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")]
    bundled += [skimage.data.stereo_motorcycle()[0], *load_sample_images().images]
    images = [*map(Image.fromarray, bundled), Image.open(get_sample_data("grace_hopper.jpg"))]
    return torch.from_numpy(np.stack([ImageOps.fit(image, (SIDE, SIDE)) for image in images])).permute(0, 3, 1, 2)


def resnet50(folder: Path) -> nn.Module:
    # This layout is the faster one, for the reference too.
    return _ResNet50().to(memory_format=torch.channels_last).eval().requires_grad_(False)


def vit_tiny(folder: Path) -> nn.Module:
    """timm's weights, in the same layers of plain torch: timm would bring torchvision."""
    network = _VisionTransformer()
    weights = load_file(hf_hub_download("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "model.safetensors"))
    short = {key.replace(".attn.", ".").replace(".mlp.", ".").replace("embed.proj", "embed"): key for key in weights}
    network.load_state_dict({name: weights[key] for name, key in short.items()})
    return network.eval().requires_grad_(False)


class _ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
        self.mean, self.deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.deviation).logits


class _VisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.cls_token = nn.Parameter(torch.empty(1, 1, WIDTH))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + (SIDE // PATCH) ** 2, WIDTH))
        self.blocks = nn.Sequential(*(_Block() for _ in range(DEPTH)))
        self.norm, self.head = nn.LayerNorm(WIDTH, 1e-6), nn.Linear(WIDTH, 1000)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embed(2 * images - 1).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.cls_token.expand(len(images), -1, -1), patches], 1) + self.pos_embed
        return self.head(self.norm(self.blocks(tokens))[:, 0])


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.fc1, self.fc2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.proj(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return tokens + self.fc2(nn.functional.gelu(self.fc1(self.norm2(tokens))))
