"""The harness's attacks and the reference package's, on a user's plain torch module."""

import importlib
import sys
from types import ModuleType

import numpy as np
import pyautoattack
import torch
from numpy.typing import NDArray
from pyautoattack.square import SquareAttack
from torch import nn

from harness.core.budgets import NORM_NAMES
from harness.core.outcomes import Outcomes, Status
from harness.core.specs import Protocol
from harness.domains.image.dataset import ImageSplit
from harness.domains.image.domain import IMAGES
from harness.domains.settings import ModelSettings
from harness.models.adapt import adapt
from harness.models.classifier import TILE, Classifier
from harness.models.loaders.torch_modules import from_module
from harness.models.network import Network, Samples
from harness.protocol.attack import Attack
from harness.protocol.run import run_protocol

# The reference's own default.
REFERENCE_BATCH_SIZE = 250
Flags = NDArray[np.bool_]


def adv_lib_attacks() -> ModuleType:
    # adv-lib imports these two for plots and perceptual distances, which the benchmarks do not use.
    sys.modules.setdefault("visdom", ModuleType("visdom"))
    sys.modules.setdefault("torchvision", ModuleType("torchvision")).__dict__.setdefault("models", None)
    return importlib.import_module("adv_lib.attacks")


def as_users_model(network: Network, split: ImageSplit) -> Classifier:
    ids = np.arange(min(TILE, len(split)))
    samples = Samples(torch.from_numpy(split.inputs(ids)), split.labels[ids].tolist(), int(split.labels.max()) + 1, ())
    return adapt(IMAGES.adapter, network, ModelSettings(), samples).classifier


def outcomes_of(module: nn.Module, attack: Attack, split: ImageSplit, budget: float) -> Outcomes:
    """This includes the checks on the model, and verification."""
    model = as_users_model(from_module(module, None), split)
    return run_protocol(IMAGES, lambda: model, attack, split, Protocol(samples="all", repeats=1), [budget]).outcomes


def survivors(module: nn.Module, attack: Attack, split: ImageSplit, budget: float) -> Flags:
    """Per sample, whether it is right and not broken."""
    outcomes = outcomes_of(module, attack, split, budget)
    survived = np.isin(outcomes.status(budget, 1)[0], (Status.HELD, Status.FAILED))
    return survived[outcomes.samples["id"].argsort()]


def survivors_of_autoattack(
    module: nn.Module, split: ImageSplit, norm: str, budget: float, batch_size: int = REFERENCE_BATCH_SIZE
) -> Flags:
    inputs, labels = tensors_for(module, split)
    return _right(module, autoattack(norm, budget, module, inputs, labels, batch_size), labels)


def autoattack(
    norm: str,
    budget: float,
    module: nn.Module,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    batch_size: int = REFERENCE_BATCH_SIZE,
) -> torch.Tensor:
    suite = pyautoattack.AutoAttack(module, norm=NORM_NAMES[norm], eps=budget, seed=0, device=inputs.device)
    return suite.run_standard_evaluation(inputs, labels, batch_size=batch_size)[0]


def survivors_of_square(module: nn.Module, split: ImageSplit, norm: str, budget: float, queries: int) -> Flags:
    inputs, labels = tensors_for(module, split)
    square = SquareAttack(module, NORM_NAMES[norm], n_queries=queries - 1, eps=budget, seed=0, device=inputs.device)
    batches = zip(inputs.split(REFERENCE_BATCH_SIZE), labels.split(REFERENCE_BATCH_SIZE), strict=True)
    return _right(module, torch.cat([square.perturb(*batch) for batch in batches]), labels)


def tensors_for(module: nn.Module, split: ImageSplit) -> tuple[torch.Tensor, torch.Tensor]:
    device = next(module.parameters()).device
    return torch.from_numpy(split.inputs(np.arange(len(split)))).to(device), torch.from_numpy(split.labels).to(device)


@torch.no_grad()
def _right(module: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> Flags:
    return (module(inputs).argmax(1) == labels).cpu().numpy()
