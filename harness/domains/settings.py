"""The keys of all domains together, as users type them and as the store holds them.

Settings are read before their domain is known. Each domain later refuses the keys that it has not declared.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny, model_validator

from harness.core.errors import HarnessError
from harness.core.model_spec import Defence, ModelSpec
from harness.core.origin import Origin, SavedModel
from harness.core.source import DataSource
from harness.domains.image.settings import ImageDefence, ImageInterface, ImageSource
from harness.domains.table.settings import TableSource
from harness.domains.text.settings import TextDefence, TextInterface, TextSource


class DataSettings(TableSource, TextSource, ImageSource):  # type: ignore[misc]
    """The keys of `dataset.*`."""

    stored_order = (
        *("schema", "name", "domain", "path", "labels", "images", "classes", "layout", "bgr", "size", "resize"),
        *("interpolation", "channels", "encoding", "text", "quoting", "task", "split_by", "subset", "encoder"),
        *("decimal", "codes"),
    )

    domain: Literal["image", "text", "table"] = "image"


class ModelSettings(TextInterface, ImageInterface):
    """The keys of `model.*` that say how a model takes its inputs and gives its outputs."""

    stored_order = ("resize", "channels", "bgr", "range", "mean", "std", "layout", "max_length")


class DefenceSettings(TextDefence, ImageDefence):
    """The keys of `defence.*`."""

    stored_order = ("resize", "noise", "bits", "jpeg")

    chain: tuple["DefenceSettings", ...] = ()


def require_steps_of_domain(defence: Defence, domain: str) -> None:
    """Refuse a built-in defence that is for another kind of sample."""
    for key in (key for link in (defence, *defence.chain) for key in link.steps):
        owner = "text" if key in TextDefence.model_fields.keys() - Defence.model_fields.keys() else "image"
        if owner != domain:
            raise HarnessError(
                f"defence.{key} is for {owner}s. Leave it out, or give a function of your own as the defence."
            )


class SavedModelSettings(SavedModel):
    """All keys of `model.*`, of which those of `ModelSettings` go into `interface`."""

    @model_validator(mode="before")
    @classmethod
    def _with_interface(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        own = {key: settings[key] for key in SavedModel.model_fields if key in settings and key != "interface"}
        return own | {"interface": ModelSettings.of({key: settings[key] for key in settings if key not in own})}


def _with_all_keys(spec: Any) -> Any:
    # Anything else is damage, which pydantic reports.
    if not isinstance(spec, ModelSpec | Mapping):
        return spec
    fields = dict(spec)
    if isinstance(fields.get("origin"), Origin | Mapping):
        origin = dict(fields["origin"])
        fields["origin"] = origin | {"interface": ModelSettings.of(origin.get("interface", {}))}
    return fields | {"defence": DefenceSettings.of(fields.get("defence", {}))}


# The types for the fields of stored records.
StoredSource = Annotated[SerializeAsAny[DataSource], BeforeValidator(lambda source: DataSettings.of(source))]
StoredSpec = Annotated[ModelSpec, BeforeValidator(_with_all_keys)]
