"""`harness audit` as a whole command, from its start to its last page, as a share of the time that it may take.

    python -m benchmarks.audit cnns      # two small CNNs on 1,000 images: the verdict within 2 minutes
    python -m benchmarks.audit resnets   # two ResNet-50s on 20 photos: within the limit, here of 2 minutes
    python -m benchmarks.audit resnets --minutes 10

The first needs CIFAR-10 and the published models in HARNESS_DATA_DIR, and the second downloads microsoft/resnet-50.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from harness.domains.image.data.named import open_dataset
from tests import published

VERDICT_MINUTES = 2
RESNET = "microsoft/resnet-50"
SIDE = 224


def cnns(folder: Path, samples: int) -> list[str]:
    data = Path(os.environ["HARNESS_DATA_DIR"])
    test, rows = open_dataset("cifar10", str(data)).test, np.arange(samples)
    np.savez(folder / "test.npz", x=test.pixels[rows], y=test.labels[rows])
    any_batch = ({0: torch.export.Dim.AUTO},)
    for build in (published.cifar_cnn_a, published.cifar_resnet2b):
        program = torch.export.export(build(data), (torch.rand(8, 3, 32, 32),), dynamic_shapes=any_batch)
        torch.export.save(program, folder / f"{build.__name__}.pt2")
    return ["cifar_cnn_a.pt2", "cifar_resnet2b.pt2"]


def resnets(folder: Path, samples: int) -> list[str]:
    """The second model has the first one's weights in half precision. The labels are the first one's answers."""
    from huggingface_hub import hf_hub_download
    from sklearn.datasets import load_sample_images
    from transformers import ResNetForImageClassification

    photos, generator = load_sample_images().images, np.random.default_rng(0)
    corners = generator.integers(0, np.array(photos[0].shape[:2]) - SIDE, (samples, 2))
    crops = np.stack([photos[row % 2][top : top + SIDE, left : left + SIDE] for row, (top, left) in enumerate(corners)])
    processor = json.loads(Path(hf_hub_download(RESNET, "preprocessor_config.json")).read_text(encoding="utf-8"))
    model = ResNetForImageClassification.from_pretrained(RESNET).eval()
    with torch.no_grad():
        inputs = (crops / 255 - processor["image_mean"]) / processor["image_std"]
        labels = model(torch.from_numpy(inputs).float().permute(0, 3, 1, 2)).logits.argmax(1)
    np.savez(folder / "test.npz", x=crops, y=labels)
    for name in ("full", "rounded"):
        model.save_pretrained(folder / name)
        # The photos are cropped already.
        (folder / name / "preprocessor_config.json").write_text(json.dumps(processor | {"crop_pct": 1}))
        model.half().float()
    return ["full", "rounded"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", choices=["cnns", "resnets"])
    parser.add_argument("--samples", type=int)
    parser.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    make, samples, minutes = (cnns, 1000, 10) if arguments.models == "cnns" else (resnets, 20, 2)
    minutes = arguments.minutes or minutes
    with tempfile.TemporaryDirectory() as folder:
        models = make(Path(folder), arguments.samples or samples)
        words = [f"models=[{','.join(models)}]", "dataset.path=test.npz", f"minutes={minutes}"]
        # Corrupted images of an earlier run would save time.
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        started = time.perf_counter()
        code = subprocess.call([sys.executable, "-m", "harness", "audit", *words], cwd=folder, env=environment)
        seconds = time.perf_counter() - started
    allowed = 60 * (min(minutes, VERDICT_MINUTES) if make is cnns else minutes)
    print(f"\n{seconds:.0f} s, which is {seconds / allowed:.2f} of the {allowed:.0f} s allowed. Exit code {code}.")


if __name__ == "__main__":
    main()
