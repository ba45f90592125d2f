"""Text classifiers of transformers: from a folder with safetensors weights and no remote code, or from Python."""

import sys
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, imported
from harness.core.origin import Interface
from harness.domains.text.transformer import Transformer
from harness.models.devices import use_exact_kernels
from harness.models.loaders.bundle import TOKENISER_FILES
from harness.models.loaders.pretrained import LOCAL, pretrained_classifier, quiet
from harness.models.loaders.torch_modules import frozen
from harness.models.network import Network

# transformers gives a tokeniser without a limit a far larger number.
LONGEST_LIMIT = 10**7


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
    """For a pipeline, or a pair of a model and its tokeniser."""
    if "transformers" not in sys.modules:
        return None
    if isinstance(model, tuple | list) and len(model) == 2:
        module, tokeniser = model
    else:
        module, tokeniser = getattr(model, "model", None), getattr(model, "tokenizer", None)
        # A user's own class with these attributes may do more with a text than they do.
        if type(model).__name__ != "TextClassificationPipeline":
            return None
    if not (hasattr(module, "get_input_embeddings") and hasattr(tokeniser, "model_max_length")):
        raise HarnessError("Give a transformers model and then its tokeniser, as in (model, tokenizer).")
    return transformer_network(module, tokeniser)


def transformer_network(module: Any, tokeniser: Any, max_length: int | None = None) -> Network:
    if module.config.problem_type == "multi_label_classification" and module.config.num_labels > 1:
        raise HarnessError("The model gives a text several labels. Choose one that gives each text one class.")
    limit = _limit(module, tokeniser)
    if max_length and not tokeniser.num_special_tokens_to_add(pair=True) + 2 <= max_length <= (limit or max_length):
        raise HarnessError(
            f"model.max_length={max_length} leaves no room for a text, or is beyond the model's limit"
            f"{f' of {limit} tokens' if limit else ''}. Leave it out, or change it."
        )
    if module.device.type == "cuda":
        use_exact_kernels()
    transformer = Transformer(module, tokeniser, max_length or limit)
    return Network(
        framework="torch",
        function=transformer,
        reader=transformer,
        padded=False,
        interface=Interface(returns="logits" if module.config.num_labels > 1 else None),
        class_names=transformer.class_names,
        device=module.device,
        black_box_cause=None
        if transformer.has_offsets
        else "its tokeniser does not say where in a text its tokens are",
        model=(module, tokeniser),
        weights=lambda: [tensor.detach().cpu().float().numpy() for tensor in module.state_dict().values()],
    )


def _limit(module: Any, tokeniser: Any) -> int | None:
    """The most tokens that both the tokeniser and the model's positions allow."""
    limits = [tokeniser.model_max_length]
    positions = getattr(module.config, "max_position_embeddings", None) or 0
    if positions > 0:
        table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
        # RoBERTa counts its positions from after the padding's.
        padding = getattr(table, "padding_idx", None)
        limits.append(positions if padding is None else positions - padding - 1)
    return int(min(limits)) if min(limits) < LONGEST_LIMIT else None
