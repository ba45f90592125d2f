"""Opening images. The readers are imported on use, since comparisons need none of them."""

from typing import Any

from harness.core.dataset import Dataset
from harness.core.source import FILE, DataSource
from harness.domains.image.dataset import UserImages
from harness.domains.image.settings import ImageSource
from harness.domains.model_classes import ordered_for
from harness.protocol.opening import DataOpener, ModelAtHand


class ImageOpener(DataOpener):
    settings = ImageSource

    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        if source.name == FILE:
            from harness.domains.image.data.user_images import open_images

            return open_images(ImageSource.of(source))
        from harness.domains.image.data.named import open_dataset

        return open_dataset(source.name, data_dir)

    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        from harness.domains.image.data.user_images import from_arrays, from_items

        if y is None:
            return from_items(x, ImageSource.of(source))
        return from_arrays(x, y, ImageSource.of(source))

    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        source = ordered_for(model, dataset)
        if not (isinstance(dataset, UserImages) and dataset.dropped_alpha):
            return source
        from harness.domains.image.models.inputs import needs_fourth_channel

        if model.stored:
            keeps_it = model.stored.shape[0] == 4
        else:
            keeps_it = model.network is not None and needs_fourth_channel(model.network(), model.interface, dataset)
        return source.model_copy(update={"channels": 4}) if keeps_it else source

    def class_names(self, source: DataSource) -> tuple[str, ...]:
        from harness.domains.image.data.named import NAMED_CLASSES

        return NAMED_CLASSES.get(source.name, ())
