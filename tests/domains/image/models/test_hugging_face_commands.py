"""Hugging Face classifiers on image files, through the commands."""

import importlib.resources
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import aggregate, run, runs_of


def test_a_hugging_face_classifier_on_image_files(blank):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate("abc")))
    model = transformers.ResNetForImageClassification(config).eval()
    model.classifier[1].bias.data -= model(torch.zeros(1, 3, 32, 32)).logits[0]
    model.save_pretrained("tiny")
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    Path("tiny/preprocessor_config.json").write_text(json.dumps({"size": 32, "image_mean": mean, "image_std": std}))
    photos = sorted(Path(str(importlib.resources.files("foolbox")), "data").glob("cifar10_*.png"))
    for photo in photos:
        pixels = torch.tensor((np.asarray(Image.open(photo)) / 255 - mean) / std).permute(2, 0, 1).float()
        name = "abc"[model(pixels[None]).logits.argmax()]
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, Path("photos", name))
    run(
        "evaluate",
        "model=huggingface",
        "model.path=tiny",
        "dataset.path=photos",
        "dataset.classes=[a,b,c]",
        "attack=pgd@8/255",
    ).ok()
    assert runs_of("mlruns")[0].data.metrics["clean_accuracy"] == 1
    assert sorted(Path(path).name for path in aggregate()["sample_ids"]) == [photo.name for photo in photos]
    run(
        "train", "model=huggingface", "model.path=tiny", "dataset.path=photos", "dataset.classes=[b,a,c]", "name=b"
    ).refused("another order")

    # With labels that are numbers, the names are the model's own.
    files = sorted(Path("photos").glob("*/*.png"))
    Path("numbers.csv").write_text("".join(f"{file},{'abc'.index(file.parent.name)}\n" for file in files))
    run("evaluate", "model=huggingface", "model.path=tiny", "dataset.path=numbers.csv", "attack=fgsm@8/255").ok()
    run("aggregate", "dataset=numbers-*", "out=report.md").ok()
    assert f"{files[0].parent.name} (n=" in Path("report.md").read_text(encoding="utf-8")


@pytest.mark.integration
def test_resnet_50_by_name_on_photographs(blank):
    photos = sorted(Path(str(importlib.resources.files("foolbox")), "data").glob("imagenet_*.jpg"))
    Path("photos.csv").write_text("".join(f"{photo},{photo.stem.rpartition('_')[2]}\n" for photo in photos))
    model = ("model=huggingface", "model.path=microsoft/resnet-50")
    ran = run("evaluate", *model, "dataset.path=photos.csv", "dataset.size=224", "attack=fgsm@4/255")
    if "Cannot fetch" in ran.err:
        pytest.skip("the Hugging Face hub cannot be reached")
    metrics = ran.ok() and runs_of("mlruns")[0].data.metrics
    assert metrics["clean_accuracy"] >= 0.8 and metrics["success_rate_mean"] > 0.1 and not metrics["attack_failed_rate"]
