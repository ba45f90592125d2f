"""The formats of saved models: how each is recognised and loaded. A format imports its library only to load."""

import pickletools
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from harness.core.errors import HarnessError, first_line, imported
from harness.models.identity.user_code import importing_from

if TYPE_CHECKING:
    from harness.models.inputs import Adapter
    from harness.models.network import Network

HUB_FILES = ("config.json", "preprocessor_config.json", "*.safetensors", "model.safetensors.index.json")
# Where a model that also takes text keeps its image processor.
JOINT_PROCESSOR = "processor_config.json"
TOKENISER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model", "tokenizer_config.json")
TEXT_FILES = (*TOKENISER_FILES, "merges.txt", "bpe.codes", "special_tokens_map.json", "added_tokens.json")
OLD_XGBOOST = rb"binf|CONFIG-offset:|.*(binary|multi|reg):[a-z]+.{8}(gbtree|dart|gblinear)"


@dataclass(frozen=True)
class Candidate:
    """A file whose format is sought. Its content decides, since a suffix such as .pt stands for several."""

    path: Path
    # Its first 256 bytes.
    start: bytes

    @cached_property
    def members(self) -> dict[str, str]:
        """The full names of a zip archive's members, by their names without the top folder."""
        if not zipfile.is_zipfile(self.path):
            return {}
        with zipfile.ZipFile(self.path) as archive:
            return {name.partition("/")[2] or name: name for name in archive.namelist()}


@dataclass(frozen=True)
class Loading:
    """A model to load."""

    path: Path
    # What errors call it.
    title: str
    device: str
    # The values of `model.output` and `model.state`.
    output: int | str | None
    state: str | None
    # Whether its files may run Python code.
    trusted: bool
    adapter: "Adapter"
    # Makes the network of any object that `harness.evaluate` takes as a model.
    network_of: "Callable[[Any], Network]"


class ModelFormat(ABC):
    # Models' keys hash it, so it cannot change.
    name: ClassVar[str]
    # As an error lists it.
    title: ClassVar[str]
    framework: ClassVar[str] = "python"

    def suffix_of(self, file: Candidate) -> str | None:
        """Return the suffix for the store's copy if the file is in this format, and otherwise None."""
        return None

    def files_beside(self, path: Path) -> dict[str, Path]:
        """Return the other files that belong to this one, by name."""
        return {}

    def patterns_in(self, folder: Path) -> tuple[str, ...]:
        """Return the globs of the model's files if the folder is in this format, and otherwise none."""
        return ()

    @abstractmethod
    def load(self, model: Loading) -> "Network": ...


class Keras(ModelFormat):
    name, title, framework = "keras", ".keras, .h5", "tensorflow"

    def suffix_of(self, file: Candidate) -> str | None:
        if file.start.startswith(b"\x89HDF"):
            return ".h5"
        return ".keras" if "model.weights.h5" in file.members else None

    def load(self, model: Loading) -> "Network":
        from harness.models.loaders.keras_files import load_keras

        return load_keras(model.path, model.device, model.output, model.trusted)


class LightGBM(ModelFormat):
    name, title = "lightgbm", "LightGBM's"

    def suffix_of(self, file: Candidate) -> str | None:
        return ".txt" if file.start.startswith((b"tree\n", b"tree\r\n")) else None

    def load(self, model: Loading) -> "Network":
        # LightGBM reads a file by the sizes of its trees, which Windows line ends would upset.
        text = model.path.read_text(encoding="utf-8")
        return model.network_of(imported("lightgbm", "tables").Booster(model_str=text))


class XGBoost(ModelFormat):
    name, title = "xgboost", "XGBoost's"

    def suffix_of(self, file: Candidate) -> str | None:
        """XGBoost tells its two formats apart by suffix."""
        head = file.start[:32]
        if head.startswith(b"{L") and b"learner" in head:
            return ".ubj"
        if re.match(rb'{\s*"learner"', head):
            return ".json"
        if re.match(OLD_XGBOOST, file.start, re.DOTALL):
            raise HarnessError(
                f"{file.path} is in XGBoost's old binary format, which XGBoost 3.1 and later cannot read. Load it with "
                'xgboost<3.1, and save it again with save_model("model.json").'
            )
        return None

    def load(self, model: Loading) -> "Network":
        return model.network_of(imported("xgboost", "tables").Booster(model_file=model.path))


class CatBoost(ModelFormat):
    name, title = "catboost", "CatBoost's"

    def suffix_of(self, file: Candidate) -> str | None:
        if file.start.startswith(b"CBM1"):
            return ".cbm"
        return ".json" if re.match(rb'{\s*"(ctr_data|features_info)"', file.start) else None

    def load(self, model: Loading) -> "Network":
        with model.path.open("rb") as file:
            form = "cbm" if file.read(4) == b"CBM1" else "json"
        return model.network_of(imported("catboost", "tables").CatBoost().load_model(str(model.path), format=form))


class Exported(ModelFormat):
    name, title, framework = "pt2", ".pt2", "torch"

    def suffix_of(self, file: Candidate) -> str | None:
        return ".pt2" if "archive_format" in file.members else None

    def load(self, model: Loading) -> "Network":
        from harness.models.loaders.pt2 import load_exported

        return load_exported(model.path, model.device, model.output, model.trusted)


class TorchScript(ModelFormat):
    name, title, framework = "torchscript", "TorchScript", "torch"

    def suffix_of(self, file: Candidate) -> str | None:
        return ".pt" if "constants.pkl" in file.members else None

    def load(self, model: Loading) -> "Network":
        from harness.models.loaders.torch_modules import from_module, load_torchscript

        return from_module(load_torchscript(model.path, model.device), model.output)


class PickledModule(ModelFormat):
    name, title, framework = "pickle", "a pickled torch module", "torch"

    def suffix_of(self, file: Candidate) -> str | None:
        if "data.pkl" in file.members:
            with zipfile.ZipFile(file.path) as archive:
                pickled = archive.read(file.members["data.pkl"])
            if any(argument == "_modules" for _, argument, _ in pickletools.genops(pickled)):
                return ".pt"
        is_old_checkpoint = file.start.startswith(b"\x80") and file.path.suffix.lower() in (".pt", ".pth", ".ckpt")
        is_safetensors = file.start[8:9] == b"{"
        if "data.pkl" in file.members or (not file.members and (is_old_checkpoint or is_safetensors)):
            raise HarnessError(
                f"{file.path} holds weights without their architecture. Name the class that they belong to: "
                f"model=python model.factory=net.py:Net model.weights={file.path.name}"
            )
        return None

    def load(self, model: Loading) -> "Network":
        from harness.models.loaders.torch_modules import from_module, load_pickled

        with importing_from([Path.cwd()]):
            module = load_pickled(model.path, model.device, model.trusted, model.state)
        return from_module(module, model.output)


class Onnx(ModelFormat):
    name, title, framework = "onnx", "ONNX", "onnx"

    def suffix_of(self, file: Candidate) -> str | None:
        return ".onnx" if file.start.startswith(b"\x08") else None

    def files_beside(self, path: Path) -> dict[str, Path]:
        """An ONNX model may keep its weights in other files."""
        try:
            graph = imported("onnx", "onnx").load(path, "protobuf", load_external_data=False).graph
        except HarnessError:
            raise
        except Exception as error:
            raise HarnessError(f"{path} is damaged ({first_line(error)}). Export it again.") from error
        tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
        places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        absent = [place for place in places if Path(place).name != place or not (path.parent / place).is_file()]
        if absent:
            raise HarnessError(
                f"{path} keeps its weights in {absent[0]}, which is not beside it. Copy that file there."
            )
        return {place: path.parent / place for place in sorted(places)}

    def load(self, model: Loading) -> "Network":
        from harness.models.loaders.onnx_files import load_onnx

        return load_onnx(model.path, model.output)


class Joblib(ModelFormat):
    name, title = "joblib", "joblib"

    def suffix_of(self, file: Candidate) -> str | None:
        # joblib may have compressed its pickle in any of several ways.
        is_pickle = file.start.startswith(b"\x80") or file.path.suffix.lower() in (".joblib", ".pkl", ".pickle")
        return ".joblib" if is_pickle else None

    def load(self, model: Loading) -> "Network":
        import joblib

        from harness.models.loaders.estimators import is_estimator
        from harness.models.network import untrusted

        if not model.trusted:
            raise untrusted(f"{model.title} is a pickle or joblib file")
        with importing_from([Path.cwd()]):
            loaded = joblib.load(model.path)
        if network := model.adapter.network_of(loaded, model.output):
            return network
        if not is_estimator(loaded):
            raise HarnessError(
                f"{model.title} holds a {type(loaded).__name__}, and no scikit-learn classifier. Load it in a function "
                "of your own, and name that in model.factory=FILE.py:NAME."
            )
        return model.network_of(loaded)


class TensorFlowSavedModel(ModelFormat):
    name, title, framework = "savedmodel", "SavedModel", "tensorflow"

    def patterns_in(self, folder: Path) -> tuple[str, ...]:
        return ("saved_model.pb", "variables/*", "assets/*") if (folder / "saved_model.pb").is_file() else ()

    def load(self, model: Loading) -> "Network":
        from harness.models.loaders.tensorflow_graphs import load_saved_model

        return load_saved_model(model.path, model.device, model.output)


class HuggingFace(ModelFormat):
    name, title, framework = "huggingface", "Hugging Face's", "torch"

    def patterns_in(self, folder: Path) -> tuple[str, ...]:
        if not ((folder / "config.json").is_file() and any(folder.glob("*.safetensors"))):
            return ()
        patterns = (*HUB_FILES, JOINT_PROCESSOR) if has_joint_processor(folder) else HUB_FILES
        # Only here, since an image model may have a tokeniser too, and its files are its identity.
        reads_text = b"SequenceClassification" in (folder / "config.json").read_bytes()
        return (*patterns, *TEXT_FILES) if reads_text else patterns

    def load(self, model: Loading) -> "Network":
        return model.adapter.load_hugging_face(model.path, model.device)


# The first that recognises a file or folder takes it, so the surest signs come first.
FORMATS: list[ModelFormat] = [
    Keras(),
    LightGBM(),
    XGBoost(),
    CatBoost(),
    Exported(),
    TorchScript(),
    PickledModule(),
    Onnx(),
    Joblib(),
    TensorFlowSavedModel(),
    HuggingFace(),
]


def format_named(name: str) -> ModelFormat:
    for form in FORMATS:
        if form.name == name:
            return form
    raise HarnessError(f"This version of the harness cannot load a model in the format {name}. Upgrade it.")


def format_of(path: Path) -> tuple[ModelFormat, str]:
    """Return a file's format, and the suffix for the store's copy."""
    with path.open("rb") as file:
        candidate = Candidate(path, file.read(256))
    cause = "is a Git LFS pointer; run git lfs pull"
    if not candidate.start.startswith(b"version http"):
        cause = "is damaged, or no model"
        for form in FORMATS:
            if suffix := form.suffix_of(candidate):
                return form, suffix
    raise HarnessError(
        f"{path} {cause}. The formats are {', '.join(form.title for form in FORMATS)}; "
        "anything else loads through model=python model.factory=FILE.py:NAME."
    )


def has_joint_processor(folder: Path) -> bool:
    file = folder / JOINT_PROCESSOR
    return file.is_file() and b'"image_processor"' in file.read_bytes()
