"""What models need to know of texts."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness.core.dataset import Shape, Split
from harness.core.errors import HarnessError
from harness.core.model_spec import Defence
from harness.core.origin import Interface
from harness.core.outcomes import Flags
from harness.domains.text.batches import as_sample, as_text, decode, encode, widened
from harness.domains.text.models import hugging_face
from harness.domains.text.models.defences import behind_normalising
from harness.domains.text.models.reader import PipelineReader, TextReader, reader_of
from harness.domains.text.models.transformer import Transformer
from harness.domains.text.settings import TextInterface
from harness.models.classifier import Classifier
from harness.models.inputs import Adapter, Inputs
from harness.models.loaders.estimators import from_estimator, is_estimator
from harness.models.loaders.functions import from_callable
from harness.models.loaders.inference_mode import evaluating
from harness.models.network import Network

# Stored keys depend on a model's outputs for texts of these, so they must not change.
NOISE_WORDS = ("good", "bad", "the", "not", "price", "film", "very", "we", "never", "love", "is", "broken", "?", "2")
NOISE_LENGTH = 48


@dataclass(frozen=True)
class TextInputs(Inputs):
    def describe(self, prepared: Tensor, /) -> str:
        return f"{len(prepared)} {'strings' if prepared.shape[1] == 1 else 'pairs of strings'} in a list"


class TextAdapter(Adapter):
    usual_settings = ()
    input_advice = "see dataset.text, and check that the tokeniser is the one that it was trained with"
    settings = TextInterface
    # Large calls let a model put texts of a like length together.
    batch_size = 512

    def for_python(self, prepared: Tensor) -> Any:
        return [as_sample(text) for text in decode(prepared)]

    def network_of(self, model: Any, output: int | str | None) -> Network | None:
        if network := hugging_face.from_transformers(model):
            return network
        if is_estimator(model):
            return from_estimator(model, self._for_estimator(model), output, reader=PipelineReader(model), padded=False)
        if hasattr(model, "get_input_embeddings"):
            raise HarnessError("A transformers model needs its tokeniser. Give (model, tokenizer), or a pipeline.")
        if isinstance(model, nn.Module):
            return replace(from_callable(_in_inference_mode(model), self.for_python, output), model=model)
        return None

    def _for_estimator(self, estimator: Any) -> Callable[[Tensor], Any]:
        """One that was fitted on a DataFrame, as a ColumnTransformer is, gets the texts in its column."""
        columns = list(getattr(estimator, "feature_names_in_", ()))
        if not columns:
            return self.for_python
        if len(columns) > 1:
            raise HarnessError(
                f"The model takes a DataFrame with the columns {', '.join(columns[:5])}, and gets only texts. Wrap it "
                "in a function from a list of strings, or of pairs, to scores."
            )
        import pandas

        return lambda prepared: pandas.DataFrame({columns[0]: self.for_python(prepared)})

    def find_inputs(self, network: Network, interface: Interface, batch: Tensor) -> Inputs:
        reader, interface = reader_of(network), TextInterface.of(interface)
        if network.framework != "python" and not isinstance(network.reader, TextReader):
            raise HarnessError(
                "The model takes tensors, and has no tokeniser inside. Wrap it in a function from a list of strings "
                "to scores, and name that in model.factory=FILE.py:NAME."
            )
        if reader.parts not in (None, batch.shape[1]):
            raise HarnessError("The model takes single texts, and the data has pairs. Set dataset.text to one column.")
        if isinstance(reader, Transformer):
            network = hugging_face.with_settings(reader, interface)
        elif interface.max_length:
            raise HarnessError("model.max_length counts the tokens of a transformers model. Leave it out.")
        inputs = TextInputs(replace(network, padded=False), interface.over(network.interface), torch.float32)
        if network.for_data:
            # The next step calls the model without wording its errors.
            inputs.raw_outputs(batch)
        return inputs

    def noise(self, count: int, shape: Shape) -> Tensor:
        parts, width = shape
        return widened(self.fixed_noise(count, (parts,)), width)[:, :, :width]

    def fixed_noise(self, count: int, shape: Shape) -> Tensor:
        generator = random.Random(0)

        def text() -> str:
            return " ".join(generator.choices(NOISE_WORDS, k=NOISE_LENGTH))[:NOISE_LENGTH]

        return encode([[text() for _ in range(shape[0])] for _ in range(count)])

    def flags(self, model: Callable[[], Classifier], split: Split, sample_ids: NDArray[np.int64]) -> Flags:
        reader = reader_of(model())
        texts = [as_text(text) for text in split.inputs(sample_ids)]
        flags = {"unknown_words": reader.with_unknown_words(texts), "cut_off": reader.cut_off(texts)}
        return {name: values for name, values in flags.items() if values is not None}

    def notes_on(self, flags: Flags, model_name: str) -> list[str]:
        cut_off = flags.get("cut_off", [])
        if not any(cut_off):
            return []
        return [
            f"{sum(cut_off)} of {len(cut_off)} texts are longer than the limit of {model_name}. It does not read the "
            "rest of them, and no attack edits that."
        ]

    def defended(self, model: Classifier, defence: Defence) -> Classifier:
        return behind_normalising(model)

    def load_hugging_face(self, folder: Path, device: str) -> Network:
        return hugging_face.load_hugging_face(folder, device)


def _in_inference_mode(module: nn.Module) -> Any:
    """For a module that takes strings. No gradient reaches those."""

    @torch.no_grad()
    def predict(texts: list[Any]) -> Any:
        with evaluating(module):
            return module(texts)

    return predict
