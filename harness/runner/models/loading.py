"""From a model's files, or from an object, to a network, and from that to a classifier for a dataset."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from harness.core.behaviour import Behaviour
from harness.core.console import activity
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.origin import LOGGED_FUNCTION, Interface, Origin
from harness.core.source import DataSource
from harness.domains.registry import DEFAULT_DOMAIN, domain_of, domain_on
from harness.models.adapt import Adapted, adapt
from harness.models.classifier import TILE
from harness.models.failures import cause_of
from harness.models.identity.user_code import importing_from, named_object
from harness.models.loaders import torch_modules
from harness.models.loaders.bundle import CODE_FOLDER, Bundle
from harness.models.loaders.checkpoints import load_weights
from harness.models.loaders.estimators import from_estimator, is_estimator, label_names
from harness.models.loaders.formats import Loading, format_named
from harness.models.loaders.functions import from_callable
from harness.models.network import Network, Samples, untrusted
from harness.models.seeding import seeded
from harness.protocol.clean import keep_as_clean
from harness.protocol.domain import Domain
from harness.protocol.order import sample_order
from harness.training.frameworks import resolve_device


@activity("Loading the model")
def load_network(bundle: Bundle, origin: Origin, device: str, domain: Domain = DEFAULT_DOMAIN) -> Network:
    """Load a model's files, importing frameworks as needed. `origin.runs_code` says whether they may run code."""
    output = origin.interface.output
    require_checkpoint_for_state(bundle, origin)
    with _explained(bundle):
        if bundle.factory:
            return _from_factory(bundle, origin, device, domain)
        assert bundle.entry is not None
        path = bundle.path(bundle.entry)
        if bundle.format == LOGGED_FUNCTION:
            return _from_logged_function(path, bundle.stem, origin, domain)
        form = format_named(bundle.format)
        device = resolve_device(form.framework, device)
        network_of = partial(from_object, output=output, device=device, domain=domain)
        state, adapter = origin.interface.state, domain.adapter
        return form.load(Loading(path, bundle.stem, device, output, state, origin.runs_code, adapter, network_of))


def framework_of(bundle: Bundle) -> str:
    """Return the framework of a model in files. That of a factory depends on what it returns."""
    return "python" if bundle.format == LOGGED_FUNCTION else format_named(bundle.format).framework


def with_model_classes(source: DataSource, model: Any) -> DataSource:
    """The source with the names by which a scikit-learn classifier knows its classes, unless the user lists them.

    The other domains match names to any model's as they open their data.
    """
    if source.classes or not is_estimator(model) or not domain_of(source).continuous:
        return source
    return source.model_copy(update={"classes": label_names(model)})


def require_checkpoint_for_state(bundle: Bundle, origin: Origin) -> None:
    if origin.interface.state and not (bundle.format == "pickle" or (bundle.factory and bundle.entry)):
        raise HarnessError(
            "model.state chooses among the weights of a torch checkpoint, and there is none. Leave it out."
        )


def from_object(model: Any, output: int | str | None, device: str, domain: Domain = DEFAULT_DOMAIN) -> Network:
    """Return the network of a torch module, a Keras model, a scikit-learn classifier, or a function of NumPy batches.

    `device` is for a Keras model. A torch module runs where its weights are.
    """
    if network := domain.adapter.network_of(model, output):
        return network
    if isinstance(model, nn.Module):
        return torch_modules.from_module(model, output)
    if _is_keras(model):
        from harness.models.loaders.tensorflow_graphs import from_keras

        return from_keras(model, resolve_device("tensorflow", device), output)
    if is_estimator(model):
        return from_estimator(model, domain.adapter.for_python, output)
    if not callable(model):
        raise HarnessError(
            f"The model is a {type(model).__name__}. Give a torch module, a Keras model, a scikit-learn "
            "classifier, or a function from a NumPy batch to scores."
        )
    return from_callable(model, domain.adapter.for_python, output)


def _from_logged_function(path: Path, title: str, origin: Origin, domain: Domain) -> Network:
    from harness.store.mlflow.logged_models import python_function

    if not origin.runs_code:
        raise untrusted(f"{title} is an MLflow Python function")
    logged, output = python_function(path), origin.interface.output
    if not domain.continuous and (network := domain.adapter.network_of(logged.inner, output)):
        return network
    return from_callable(logged.predict, domain.adapter.for_python, output, input_shape=logged.input_shape)


def _from_factory(bundle: Bundle, origin: Origin, device: str, domain: Domain) -> Network:
    module, _, name = str(bundle.factory).partition(":")
    code = [bundle.path(CODE_FOLDER)] if any(place.startswith(f"{CODE_FOLDER}/") for place in bundle.files) else []
    sources = [file.read_text(errors="replace") for file in bundle.files.values() if file.suffix == ".py"]
    if any("keras" in source or "tensorflow" in source for source in sources):
        # Sets TensorFlow's environment before the user's own import would start it.
        resolve_device("tensorflow", "auto")
    with importing_from(code), seeded(0, torch.device("cpu")):
        found = named_object(module, name)
        is_model = (
            not origin.options
            and not inspect.isclass(found)
            and (not inspect.isfunction(found) or _takes_a_batch(found))
        )
        model = found if is_model else found(**origin.options)
        notes: tuple[str, ...] = ()
        if bundle.entry and isinstance(model, nn.Module):
            state, normalised = origin.interface.state, origin.interface.normalises
            notes = load_weights(model, bundle.path(bundle.entry), origin.runs_code, state, normalised=normalised)
        elif bundle.entry and _is_keras(model):
            model.load_weights(bundle.path(bundle.entry))
        elif bundle.entry:
            raise HarnessError(
                f"{bundle.factory} gives no torch or Keras model, so model.weights cannot be loaded into it. Leave "
                "that out, or if it is a factory with arguments, give them as model.options.KEY=VALUE."
            )
    if isinstance(model, nn.Module):
        model = torch_modules.frozen(model, resolve_device("torch", device))
    network = from_object(model, origin.interface.output, device, domain)
    return replace(network, notes=notes + network.notes)


def _takes_a_batch(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    positional = [parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return any(parameter.default is parameter.empty for parameter in positional)


def _is_keras(model: Any) -> bool:
    versions = [sys.modules[name] for name in ("keras", "tf_keras") if name in sys.modules]
    return any(isinstance(model, keras.Model) for keras in versions)


@contextmanager
def _explained(bundle: Bundle) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and a user's code can raise anything."""
    try:
        yield
    except HarnessError:
        raise
    except (Exception, SystemExit) as error:
        fix = "Check that its files are whole and load on their own."
        if bundle.factory:
            fix = "Check that the factory runs on its own; its arguments go in model.options.KEY=VALUE."
        raise HarnessError(f"Cannot load the model {bundle.stem}: {cause_of(error)}. {fix}") from error


def samples_of(dataset: Dataset, known: Behaviour | None = None) -> Samples:
    ids = _first_ids(dataset)
    batch = domain_on(dataset).batch(dataset.test, ids, torch.device("cpu"))
    labels = dataset.test.labels[ids].tolist()
    return Samples(batch, labels, dataset.classes, dataset.output_names, known, dataset.source.is_cropped)


@activity("Checking the model")
def adapt_to(
    dataset: Dataset,
    network: Network,
    interface: Interface,
    batch_size: int | None,
    known: Behaviour | None = None,
    *,
    briefly: bool = False,
) -> Adapted:
    """Fit a network to the data, and check it. `known` is what the store has recorded of the model."""
    domain = domain_on(dataset)
    adapted = adapt(domain.adapter, network, interface, samples_of(dataset, known), batch_size, briefly=briefly)
    if adapted.sample_logits is not None:
        keep_as_clean(domain, adapted.classifier, dataset.test, _first_ids(dataset), adapted.sample_logits)
    return adapted


def _first_ids(dataset: Dataset) -> NDArray[np.int64]:
    return sample_order(len(dataset.test), 0)[:TILE]
