"""torch Datasets and DataLoaders. The oracle is the same samples as arrays."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torch.utils.data import DataLoader, Subset, TensorDataset

from harness import HarnessError
from harness.domains.image.data import torch_data
from tests.models.support import dataset_of

PIXELS = np.random.default_rng(0).integers(256, size=(23, 3, 5, 6), dtype=np.uint8)
IMAGES = torch.from_numpy(PIXELS) / 255
LABELS = torch.arange(23) % 3
PAIRS = TensorDataset(IMAGES, LABELS)
PICTURES = [Image.fromarray(pixels.transpose(1, 2, 0)) for pixels in PIXELS]


class Stream(data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


class Folder(data.Dataset):
    """With the attributes of torchvision's ImageFolder."""

    def __init__(self, classes=("1", "10", "2"), target_transform=int):
        self.classes = list(classes)
        self.class_to_idx = {name: index for index, name in enumerate(classes)}
        self.targets = LABELS.tolist()
        self.target_transform = target_transform

    def __len__(self):
        return len(PICTURES)

    def __getitem__(self, index):
        return PICTURES[index], self.target_transform(self.targets[index])


def read(source, **settings):
    return dataset_of(source, None, **settings)


def as_dictionary(items):
    images, labels = data.default_collate(items)
    return {"pixel_values": images, "labels": labels}


FORMS = {
    "dataset": lambda: PAIRS,
    "list": lambda: list(zip(PIXELS, LABELS.tolist(), strict=True)),
    "generator": lambda: zip(IMAGES, LABELS, strict=True),
    "PIL": Folder,
    "PIL in a loader": lambda: DataLoader(Folder(), 4),
    "dictionaries": lambda: [{"image": image, "label": label, "id": 0} for image, label in PAIRS],
    "one-hot": lambda: DataLoader(TensorDataset(IMAGES, torch.eye(3)[LABELS]), 3),
    "shuffled": lambda: DataLoader(PAIRS, 5, shuffle=True, drop_last=True),
    "workers": lambda: DataLoader(PAIRS, 5, shuffle=True, num_workers=2),
    "collate function": lambda: DataLoader(PAIRS, 5, shuffle=True, drop_last=True, collate_fn=as_dictionary),
    "batch sampler": lambda: DataLoader(PAIRS, batch_sampler=[range(10, 23), range(10)]),
    "unbatched": lambda: DataLoader(PAIRS, None, shuffle=True),
    "fetched in batches": lambda: DataLoader(
        PAIRS, None, sampler=data.BatchSampler(data.RandomSampler(PAIRS), 5, True)
    ),
    "stream": lambda: Stream(lambda: PAIRS),
    "stream in a loader": lambda: DataLoader(Stream(lambda: PAIRS), 5, drop_last=True, num_workers=2),
    "stream of batches": lambda: DataLoader(Stream(lambda: DataLoader(PAIRS, 5)), None),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_same_data_as_arrays(form):
    dataset = read(FORMS[form]())
    assert dataset.name == dataset_of(IMAGES, LABELS).name
    np.testing.assert_array_equal(dataset.test.inputs(slice(None)), IMAGES)
    np.testing.assert_array_equal(dataset.test.labels, LABELS)


@pytest.mark.parametrize("rows", [[9, 2, 17], torch.tensor([9, 2, 17])], ids=["list", "tensor"])
def test_a_sampler_that_picks_a_subset_is_honoured(rows):
    dataset = read(DataLoader(PAIRS, 2, sampler=data.SubsetRandomSampler(rows), drop_last=True))
    assert dataset.test.hash == dataset_of(IMAGES[[2, 9, 17]], LABELS[[2, 9, 17]]).test.hash


def test_random_transforms_and_samplers_give_the_same_data_and_leave_the_generators_alone():
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            return IMAGES[index] * torch.rand(1) * np.random.rand(), LABELS[index]

    generator = torch.Generator()
    loader = DataLoader(Noisy(IMAGES), 4, sampler=data.RandomSampler(PAIRS, num_samples=7, generator=generator))
    splits = []
    for seed in (1, 2):
        states = torch.manual_seed(seed).get_state(), generator.manual_seed(seed).get_state()
        splits.append(read(loader).test)
        assert torch.equal(torch.get_rng_state(), states[0]) and torch.equal(generator.get_state(), states[1])
    assert len(splits[0]) == 7 and splits[0].hash == splits[1].hash
    np.testing.assert_array_equal(splits[0].inputs(slice(None)), splits[0].inputs(slice(None)))


def test_class_names_are_taken_only_where_the_labels_are_their_positions():
    dataset = read(DataLoader(Subset(Folder(), [4, 0, 2, 1]), shuffle=True))
    assert dataset.class_names == ("1", "10", "2") and dataset.test.labels.tolist() == [1, 0, 2, 1]
    assert read(Folder(target_transform=lambda label: 2 - label)).class_names == ()
    assert read(Folder(), classes=["a", "b", "c"]).class_names == ("a", "b", "c")


def test_an_entry_can_be_chosen():
    triples = TensorDataset(torch.arange(23), IMAGES, LABELS)
    assert read(triples, images="1", labels="2").test.hash == read(PAIRS).test.hash


def test_a_palette_image_gives_its_colours():
    picture = PICTURES[0].convert("P")
    pixels = read([(picture, 0)]).test.inputs(slice(None))[0].transpose(1, 2, 0)
    np.testing.assert_allclose(pixels * 255, np.asarray(picture.convert("RGB")), atol=1e-4)


class OwnLoader(DataLoader):
    def __iter__(self):
        return ((1 - images, labels) for images, labels in super().__iter__())


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (TensorDataset((IMAGES - 0.5) / 0.2, LABELS), "Leave Normalize .*model_settings"),
        (TensorDataset(IMAGES / 0.3, LABELS), "Leave Normalize"),
        (DataLoader(PAIRS, sampler=data.WeightedRandomSampler([1] * 23, 23)), "more than once"),
        (OwnLoader(PAIRS), "Pass its dataset"),
        (IMAGES, "have no labels"),
        (TensorDataset(IMAGES, LABELS, LABELS), "Say which one holds the images"),
        ([{"x": IMAGES[0], "label": 0, "target": 1}], "Say which one holds the labels"),
        ([(IMAGES[0], 0), (IMAGES[1, :, :4], 1)], "Image 1 is 3×4×6"),
        ([("cat.png", 0)], "holds a str"),
        ([], "no samples"),
        (Stream(lambda: {}["file"]), r"KeyError: 'file' \(test_torch_data.py"),
    ],
)
def test_data_that_would_mislead_is_refused(source, phrase):
    with pytest.raises(HarnessError, match=phrase):
        read(source)


def test_a_loader_takes_no_separate_labels():
    with pytest.raises(HarnessError, match="its own labels"):
        dataset_of(DataLoader(PAIRS), LABELS)


def test_endless_data_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(torch_data, "MAX_SAMPLES", 50)
    for source in (Stream(lambda: itertools.cycle(PAIRS)), DataLoader(PAIRS, sampler=itertools.count())):
        with pytest.raises(HarnessError, match="over 50 samples, or never ends"):
            read(source)


def test_memory_does_not_grow_with_the_data():
    def peak(count):
        tracemalloc.start()
        read((np.full((3, 128, 128), 0.3, np.float32), 0) for _ in range(count))
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(400) < 1.1 * peak(100)
