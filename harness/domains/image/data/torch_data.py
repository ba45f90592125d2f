"""Samples and labels from a torch Dataset or DataLoader, each once and in an order that does not change."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, Subset, default_collate

from harness.core.console import progress
from harness.core.dataset import MAX_SAMPLES
from harness.core.errors import HarnessError
from harness.models.failures import cause_of
from harness.models.seeding import seeded

# Each item of a batch that a worker process sends holds a file open.
ITEMS_PER_BATCH = 32
WORKER_OPTIONS = ("num_workers", "worker_init_fn", "multiprocessing_context", "timeout")


@dataclass(frozen=True)
class Field:
    """Where an item keeps its sample, or its label."""

    # The key of `dataset.*` that names this field, and the user's value for that key.
    setting: str
    chosen: str | None
    usual_keys: tuple[str, ...]

    def of(self, item: Any, position: int) -> Any:
        """Take this field from an item. `position` is the field's place in a pair."""
        if isinstance(item, Mapping):
            entries = {str(key): value for key, value in item.items()}
            found = [key for key in entries if key.lower() in self.usual_keys]
        elif isinstance(item, tuple | list):
            entries = {str(index): value for index, value in enumerate(item)}
            found = [str(position)] if len(item) == 2 else []
        else:
            raise HarnessError(
                f"The data's items are of type {type(item).__name__}, and have no labels. Pass x and y as two "
                "arguments, or give a Dataset or DataLoader of (sample, label) pairs or of dictionaries."
            )
        if self.chosen is not None:
            found = [self.chosen] if self.chosen in entries else []
        if len(found) != 1:
            raise HarnessError(
                f"The data's items have the entries {', '.join(map(repr, entries))}. Say which one holds the "
                f"{self.setting}: data_settings={{'{self.setting}': ...}}."
            )
        return entries[found[0]]


class LabelledItems:
    """Iterates over (sample, label). Samples come in the dataset's order, however a loader would shuffle them."""

    def __init__(self, data: Any, sample: Field, label: Field) -> None:
        self._loader = data if isinstance(data, DataLoader) else None
        self._dataset: Any = data.dataset if isinstance(data, DataLoader) else data
        self._sample = sample
        self._label = label
        if self._loader is not None and type(data).__iter__ is not DataLoader.__iter__:
            raise HarnessError(
                f"A {type(data).__name__} makes its batches in its own way, so its samples cannot be put in a fixed "
                "order. Pass its dataset, or a plain DataLoader."
            )
        # The keys are None for a dataset that can only be iterated over.
        self._keys = self._keys_to_read()

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        count = 0
        with progress("Reading data", None if self._keys is None else len(self._keys)) as bar:
            for sample, label in _explained(self._pairs()):
                count += 1
                _require_within_limit(count)
                bar.update()
                yield sample, label
        if not count:
            raise HarnessError("The data holds no samples. If it is an iterator, note that it can be read only once.")

    def class_names(self, labels: NDArray[Any]) -> tuple[str, ...]:
        """Return the dataset's `classes`, if it shows, as torchvision's do, that `labels` index that list."""
        dataset, keys = self._dataset, self._keys
        if keys is None:
            return ()
        while isinstance(dataset, Subset):
            keys = [int(dataset.indices[key]) for key in keys]
            dataset = dataset.dataset
        names = list(getattr(dataset, "class_to_idx", None) or ())
        if len(names) < 2 or not hasattr(dataset, "targets") or names != list(getattr(dataset, "classes", ())):
            return ()
        if list(dataset.class_to_idx.values()) != list(range(len(names))):
            return ()
        # A target_transform, a subclass or a collate function may have changed the labels.
        if labels.tolist() != [as_array(dataset.targets[key]).tolist() for key in keys]:
            return ()
        return tuple(map(str, names)) if set(labels.tolist()) <= set(range(len(names))) else ()

    def _keys_to_read(self) -> list[Any] | None:
        dataset, loader = self._dataset, self._loader
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
            if not isinstance(dataset, Iterable):
                raise HarnessError(f"The data is a {type(dataset).__name__}. Give arrays, a Dataset or a DataLoader.")
            return None
        if loader is not None:
            return _sampled_keys(loader.sampler if loader.batch_sampler is None else loader.batch_sampler, loader)
        if not hasattr(dataset, "__len__"):
            raise HarnessError(f"{type(dataset).__name__} has no length. Give it a __len__, or pass a Subset of it.")
        _require_within_limit(len(dataset))
        return list(range(len(dataset)))

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for item, may_be_batch in self._items():
            sample = self._sample.of(item, 0)
            label = as_array(self._label.of(item, 1))
            if may_be_batch and label.ndim and hasattr(sample, "__len__") and len(sample) == len(label):
                yield from zip(sample, label.tolist(), strict=True)
            else:
                yield sample, label.tolist()

    def _items(self) -> Iterator[tuple[Any, bool]]:
        """Yield each item, and whether it may hold a whole batch."""
        dataset, loader, keys = self._dataset, self._loader, self._keys
        if loader is None:
            items = dataset if keys is None else (dataset[key] for key in keys)
            yield from ((item, False) for item in items)
            return
        # Without the default collate function, items may be what it cannot stack, such as PIL images.
        keeps_items = loader.collate_fn is default_collate
        size = ITEMS_PER_BATCH if keeps_items else loader.batch_size or ITEMS_PER_BATCH
        options: dict[str, Any] = {"collate_fn": list if keeps_items else loader.collate_fn, "batch_size": size}
        if loader.batch_sampler is None:
            options["batch_size"] = None
        if keys is not None:
            # An iterable dataset is read without workers, which would each repeat it unless it shares itself out.
            options |= {key: getattr(loader, key) for key in WORKER_OPTIONS}
            fetches_batches = loader.batch_sampler is None and isinstance(loader.sampler, BatchSampler)
            options["sampler"] = BatchSampler(keys, size, drop_last=False) if fetches_batches else keys
        for batch in DataLoader(dataset, **options):
            if keeps_items and options["batch_size"]:
                yield from ((item, False) for item in batch)
            else:
                yield batch, True


def seeded_reading() -> AbstractContextManager[None]:
    """Seed random transforms and samplers, so each call gives the same data. The caller's generators stay put."""
    return seeded(0, torch.device("cpu"))


def as_array(values: Any) -> NDArray[Any]:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    # NumPy has no bfloat16.
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def require_no_loader(data: Any) -> None:
    """Refuse a loader where the labels were given separately."""
    if isinstance(data, DataLoader | IterableDataset):
        raise HarnessError(f"A {type(data).__name__} holds its own labels. Leave the separate labels out.")


def _sampled_keys(sampler: Any, loader: DataLoader[Any]) -> list[Any]:
    """Return what the sampler picks in one epoch, sorted, with the samples that drop_last would leave out."""
    yields_batches = loader.batch_sampler is not None
    if type(sampler) is BatchSampler:
        sampler = sampler.sampler
        yields_batches = False
    if isinstance(getattr(sampler, "generator", None), torch.Generator):
        # The user's generator stays where it is.
        sampler = copy.copy(sampler)
        sampler.generator = torch.Generator().manual_seed(0)
    with seeded_reading():
        picks = (key for batch in sampler for key in batch) if yields_batches else sampler
        keys = [key.tolist() if hasattr(key, "tolist") else key for key in islice(picks, MAX_SAMPLES + 1)]
    _require_within_limit(len(keys))
    keys.sort()
    if any(key == following for key, following in pairwise(keys)):
        raise HarnessError(
            "The DataLoader's sampler picks some samples more than once, which would count as separate evidence. "
            "Pass its dataset, or a Subset of that."
        )
    return keys


def _require_within_limit(count: int) -> None:
    if count > MAX_SAMPLES:
        raise HarnessError(
            f"The data holds over {MAX_SAMPLES:,} samples, or never ends. Give a part of it, as Subset or "
            "itertools.islice makes."
        )


def _explained(pairs: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    """Turn whatever a user's dataset raises into a short error."""
    try:
        yield from pairs
    except HarnessError:
        raise
    except Exception as error:
        raise HarnessError(
            f"Cannot read the data: {cause_of(error).rstrip('.')}. Check that a loop over it runs by itself."
        ) from error
