"""Text classifiers of transformers: from a folder with safetensors weights and no remote code, or from Python."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from harness.core.errors import HarnessError, imported
from harness.core.origin import Interface
from harness.domains.text.models.hugging_face_pipeline import UsersPipeline
from harness.domains.text.models.transformer import Transformer
from harness.domains.text.settings import TextInterface
from harness.models.devices import use_exact_kernels
from harness.models.loaders.formats import TOKENISER_FILES
from harness.models.loaders.pretrained import LOCAL, MULTI_LABEL, pretrained_classifier, quiet
from harness.models.loaders.torch_modules import frozen
from harness.models.network import Network
from harness.models.outputs import MULTI_LABEL_FIX
from harness.models.scores import LOGIT_NOTE

# transformers gives a tokeniser without a limit a far larger number.
LONGEST_LIMIT = 10**7
# How transformers names a table with a row for each position. Models with rotary or relative positions have none.
POSITION_TABLE = re.compile(r"(position_embeddings?|embed_positions|positions_embed|pos_encoding|wpe)\b")


def load_hugging_face(folder: Path, device: str) -> Network:
    transformers = imported("transformers", "text")
    with quiet():
        architectures = transformers.AutoConfig.from_pretrained(folder, **LOCAL).architectures or []
    if architectures and not any("SequenceClassification" in name for name in architectures):
        raise HarnessError(f"The model is a {architectures[0]}. Choose one that was trained to classify texts.")
    module = pretrained_classifier("AutoModelForSequenceClassification", folder, "text")
    # Without its files, transformers makes a tokeniser that knows no word.
    if not any(file for pattern in TOKENISER_FILES for file in folder.glob(pattern)):
        raise HarnessError("The model's folder has no tokeniser. Save it there too, with tokenizer.save_pretrained.")
    with quiet():
        tokeniser = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    return transformer_network(frozen(module, device), tokeniser)


def from_transformers(model: Any) -> Network | None:
    """Return the network of a pipeline, or of a pair of a model and its tokeniser."""
    if "transformers" not in sys.modules:
        return None
    if isinstance(model, tuple | list) and len(model) == 2:
        module, tokeniser = model
        if not (hasattr(module, "get_input_embeddings") and hasattr(tokeniser, "model_max_length")):
            raise HarnessError("Give a transformers model and then its tokeniser, as in (model, tokenizer).")
        return transformer_network(module, tokeniser)
    # A user's own class with these attributes may do more with a text than they do.
    if type(model).__name__ == "TextClassificationPipeline":
        return transformer_network(model.model, model.tokenizer, pipeline=UsersPipeline(model))
    return None


def with_settings(transformer: Transformer, interface: TextInterface) -> Network:
    """The network under the user's `model.*`."""
    module, pipeline = transformer.module, transformer.pipeline
    if interface.output is not None:
        raise HarnessError("model.output does not apply to a transformers classifier. Leave it out.")
    network = transformer_network(module, transformer.tokeniser, interface.max_length, pipeline)
    if interface.multi_label:
        return network
    has_sigmoids = pipeline.applies_sigmoid if pipeline else module.config.problem_type == MULTI_LABEL
    if module.config.num_labels > 1 and has_sigmoids:
        if interface.multi_label is None:
            raise HarnessError(f"The model gives a text several labels, each by a sigmoid. {MULTI_LABEL_FIX}")
        return replace(network, probabilities=lambda batch: network.function(batch).double().sigmoid())
    if module.config.num_labels > 1 or interface.returns == "logits":
        return network
    if pipeline and pipeline.applies_sigmoid:
        return network if interface.threshold is None else _with_sigmoid(network)
    if interface.threshold is not None or interface.returns:
        return network
    if module.config.problem_type == "regression":
        raise HarnessError(
            "The model was trained as a regression, so nothing says where class 1 begins. Set model.threshold, "
            "which is 0.5 for the labels 0 and 1."
        )
    return replace(network, notes=(LOGIT_NOTE,))


def transformer_network(
    module: Any, tokeniser: Any, max_length: int | None = None, pipeline: UsersPipeline | None = None
) -> Network:
    usual_limit = _least(tokeniser.model_max_length, _positions(module))
    limit = usual_limit
    if pipeline:
        # A text beyond a table of positions would make the pipeline fail, so that is cut in any case.
        limit = _least(pipeline.limit, _positions(module) if _has_table_of_positions(module) else None)
    most = max(limit, usual_limit) if limit and usual_limit else None
    if max_length and not tokeniser.num_special_tokens_to_add(pair=True) + 2 <= max_length <= (most or max_length):
        raise HarnessError(
            f"model.max_length={max_length} leaves no room for a text, or is beyond the model's limit"
            f"{f' of {most} tokens' if most else ''}. Leave it out, or change it."
        )
    if max_length and pipeline and "max_length" in pipeline.options:
        raise HarnessError("The pipeline pads texts to a length of its own and cuts none. Leave model.max_length out.")
    if module.device.type == "cuda":
        use_exact_kernels()
    transformer = Transformer(module, tokeniser, max_length or limit, pipeline)
    # A pipeline whose settings change nothing is the same model as its parts.
    settings = (limit, pipeline.options) if pipeline and (pipeline.options or limit != usual_limit) else ()
    return Network(
        framework="torch",
        function=transformer,
        reader=transformer,
        padded=False,
        interface=Interface(returns="logits"),
        class_names=transformer.class_names,
        device=module.device,
        black_box_cause=None
        if transformer.has_offsets
        else "its tokeniser does not say where in a text its tokens are",
        model=(module, tokeniser, *settings),
        weights=lambda: [tensor.detach().cpu().float().numpy() for tensor in module.state_dict().values()],
    )


def _with_sigmoid(network: Network) -> Network:
    """The pipeline's own score, to which a threshold refers."""

    def paired(batch: Tensor) -> tuple[Tensor, Tensor]:
        logits = network.function(batch).float()
        return logits.sigmoid(), logits

    return replace(
        network,
        function=lambda batch: paired(batch)[0],
        with_logits=lambda: paired,
        interface=Interface(returns="probabilities"),
    )


def _positions(module: Any) -> int | None:
    """The most tokens that the model was built for."""
    positions = getattr(module.config, "max_position_embeddings", None) or 0
    if positions <= 0:
        return None
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa counts its positions from after the padding's.
    padding = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - padding - 1


def _has_table_of_positions(module: Any) -> bool:
    return any(POSITION_TABLE.search(name) for name, _ in (*module.named_parameters(), *module.named_buffers()))


def _least(*limits: int | None) -> int | None:
    return min((int(limit) for limit in limits if limit and limit < LONGEST_LIMIT), default=None)
