"""From what the user typed to a model's files and format, without loading or running any of it."""

import importlib.util
import logging
import pickletools
import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.errors import HarnessError, first_line, imported
from harness.core.hashing import digest, file_digest
from harness.models.identity.user_code import module_file, require_no_secrets_in_code, source_files

MAX_BYTES = 8 * 10**9
HUB_FILES = ("config.json", "preprocessor_config.json", "*.safetensors", "model.safetensors.index.json")
# Where a model that also takes text keeps its image processor.
JOINT_PROCESSOR = "processor_config.json"
TOKENISER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model", "tokenizer_config.json")
TEXT_FILES = (*TOKENISER_FILES, "merges.txt", "bpe.codes", "special_tokens_map.json", "added_tokens.json")
CODE_FOLDER = "code"
SUFFIXES = {"pt2": ".pt2", "torchscript": ".pt", "pickle": ".pt", "onnx": ".onnx", "joblib": ".joblib"}
PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle")
HDF5 = b"\x89HDF"


@dataclass(frozen=True)
class Bundle:
    format: str
    # For the model's default name.
    stem: str
    # Each file by its place in the store's copy. Places do not depend on the user's file name.
    files: dict[str, Path]
    entry: str | None = None
    factory: str | None = None

    def __post_init__(self) -> None:
        if sum(path.stat().st_size for path in self.files.values()) > MAX_BYTES:
            raise HarnessError(f"The files of {self.stem} are over {MAX_BYTES // 10**9} GB. Use a smaller model.")

    @property
    def hash(self) -> str:
        return digest({place: file_digest(path) for place, path in self.files.items()})

    def path(self, place: str) -> Path:
        """Return the path of a file, or of the folder that holds the files under `place`."""
        if place in self.files:
            return self.files[place]
        inner = next(name for name in self.files if name.startswith(f"{place}/"))
        return self.files[inner].parents[inner.count("/") - place.count("/") - 1]


def saved_model(path: Path) -> Bundle:
    """The model in a file or folder. Its content decides its format."""
    if not path.exists():
        raise HarnessError(
            f"There is no file or folder {path}. Set model.path to a saved model; for a name on the Hugging Face "
            "hub, use model=huggingface."
        )
    path = path.absolute()
    if path.name in ("saved_model.pb", "config.json") or (
        (path.parent / "config.json").exists() and path.name == "model.safetensors"
    ):
        path = path.parent
    if not path.is_dir():
        form, suffix = _format_of(path)
        beside = _external_data(path) if form == "onnx" else {}
        return Bundle(form, path.stem, {f"model{suffix}": path, **beside}, f"model{suffix}")
    if (path / "saved_model.pb").is_file():
        return folder_bundle("savedmodel", path, ("saved_model.pb", "variables/*", "assets/*"))
    if (path / "config.json").is_file() and any(path.glob("*.safetensors")):
        patterns: tuple[str, ...] = (*HUB_FILES, JOINT_PROCESSOR) if has_joint_processor(path) else HUB_FILES
        # Only here, since an image model may have a tokeniser too, and its files are its identity.
        if b"SequenceClassification" in (path / "config.json").read_bytes():
            patterns += TEXT_FILES
        return folder_bundle("huggingface", path, patterns)
    raise HarnessError(
        f"{path} is no TensorFlow SavedModel, MLflow model or Hugging Face model with safetensors. "
        "Set model.path to one of those, or to a model's file."
    )


def has_joint_processor(folder: Path) -> bool:
    file = folder / JOINT_PROCESSOR
    return file.is_file() and b'"image_processor"' in file.read_bytes()


def folder_bundle(form: str, folder: Path, patterns: tuple[str, ...]) -> Bundle:
    found = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return Bundle(form, folder.name, {f"model/{file.relative_to(folder).as_posix()}": file for file in found}, "model")


def hub_model(name: str) -> Bundle:
    if Path(name).expanduser().is_dir():
        return saved_model(Path(name).expanduser())
    folder = hub_folder(name, "model.path")
    if not any(folder.glob("*.safetensors")):
        raise HarnessError(f"{name} has only pickled weights. Load it yourself, and pass save_pretrained's folder.")
    return replace(saved_model(folder), stem=name.partition("@")[0].rpartition("/")[2])


def hub_folder(name: str, key: str) -> Path:
    """Download the model `REPOSITORY[@REVISION]`, which is the value of `key`."""
    hub = imported("huggingface_hub", "huggingface")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, revision = name.partition("@")
    # The client would fetch a list of programs, and tell the hub which of them it runs under.
    constants = imported("huggingface_hub.constants", "huggingface")
    was_disabled, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        patterns = [*HUB_FILES, JOINT_PROCESSOR, *TEXT_FILES]
        with imported("huggingface_hub.utils", "huggingface").disable_progress_bars():
            return Path(hub.snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except Exception as error:
        raise HarnessError(
            f"Cannot fetch {name} from the Hugging Face hub ({first_line(error)[:200]}). Check the name and the "
            f"connection, or set {key} to a folder that holds the model."
        ) from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


def factory_model(factory: str, weights: str | None) -> Bundle:
    """A factory's own file comes along, with the modules that it imports from its folder."""
    module, _, name = factory.rpartition(":")
    if not module or not re.fullmatch(r"\w+(\.\w+)*", name):
        raise HarnessError(f"Cannot read model.factory={factory}. Write FILE.py:NAME or package.module:NAME.")
    files = {}
    entry = None
    stem = name
    if weights:
        path = Path(weights).expanduser().absolute()
        if not path.is_file():
            raise HarnessError(f"There is no file {path}. Set model.weights to the model's checkpoint.")
        # Keras tells its formats apart by suffix.
        entry = "model.weights.h5" if path.name.endswith(".weights.h5") else f"weights{path.suffix.lower()}"
        files[entry] = path
        stem = path.stem
    root, dotted = _module_place(module)
    if root:
        sources = source_files(root, dotted)
        require_no_secrets_in_code(sources)
        files |= {f"{CODE_FOLDER}/{file.relative_to(root).as_posix()}": file for file in sources}
    return Bundle("python", stem, files, entry, f"{dotted}:{name}")


def _module_place(module: str) -> tuple[Path | None, str]:
    """The folder to import from and the dotted name. An installed module has no folder."""
    if module.endswith(".py"):
        file = Path(module).expanduser().absolute()
        if not file.is_file():
            raise HarnessError(f"There is no file {file}. Set model.factory to FILE.py:NAME.")
        if "." in file.stem:
            raise HarnessError(f"Python cannot import {file.name}. Rename it without the extra dot.")
        root = file.parent
        while (root / "__init__.py").is_file():
            root = root.parent
        return root, ".".join(file.with_suffix("").relative_to(root).parts)
    top = module.partition(".")[0]
    if module_file(Path.cwd(), module):
        return Path.cwd(), module
    if not top.isidentifier() or importlib.util.find_spec(top) is None:
        raise HarnessError(f"There is no module {module}. Install it, or set model.factory to FILE.py:NAME.")
    return None, module


def _format_of(path: Path) -> tuple[str, str]:
    """Tell a file's format by its content, since suffixes such as .pt stand for several."""
    with path.open("rb") as file:
        start = file.read(256)
    head = start[:32]
    if head.startswith(HDF5):
        return "keras", ".h5"
    if head.startswith((b"tree\n", b"tree\r\n")):
        return "lightgbm", ".txt"
    # XGBoost tells its two formats apart by suffix.
    if head.startswith(b"{L") and b"learner" in head:
        return "xgboost", ".ubj"
    if re.match(rb'{\s*"learner"', head):
        return "xgboost", ".json"
    if re.match(rb"binf|CONFIG-offset:|.*(binary|multi|reg):[a-z]+.{8}(gbtree|dart|gblinear)", start, re.DOTALL):
        raise HarnessError(
            f"{path} is in XGBoost's old binary format, which XGBoost 3.1 and later cannot read. Load it with "
            'xgboost<3.1, and save it again with save_model("model.json").'
        )
    form = None
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] or name: name for name in archive.namelist()}
            if "model.weights.h5" in members:
                return "keras", ".keras"
            if "archive_format" in members:
                form = "pt2"
            elif "constants.pkl" in members:
                form = "torchscript"
            elif "data.pkl" in members:
                form = "pickle" if _holds_a_module(archive.read(members["data.pkl"])) else "weights"
    elif head.startswith(b"\x80") or head[8:9] == b"{":
        form = "weights" if head[8:9] == b"{" or path.suffix.lower() in (".pt", ".pth", ".ckpt") else None
    elif head.startswith(b"\x08"):
        form = "onnx"
    if form == "weights":
        raise HarnessError(
            f"{path} holds weights without their architecture. Name the class that they belong to: "
            f"model=python model.factory=net.py:Net model.weights={path.name}"
        )
    is_pointer = head.startswith(b"version http")
    # joblib may have compressed its pickle in any of several ways.
    if not (form or is_pointer) and (head.startswith(b"\x80") or path.suffix.lower() in PICKLE_SUFFIXES):
        form = "joblib"
    if not form:
        cause = "is a Git LFS pointer; run git lfs pull" if is_pointer else "is damaged, or no model"
        raise HarnessError(
            f"{path} {cause}. The formats are .pt2, TorchScript, .keras, .h5, SavedModel, ONNX, joblib, "
            "XGBoost's and LightGBM's; "
            "anything else loads through model=python model.factory=FILE.py:NAME."
        )
    return form, SUFFIXES[form]


def _holds_a_module(pickled: bytes) -> bool:
    return any(argument == "_modules" for _, argument, _ in pickletools.genops(pickled))


def _external_data(path: Path) -> dict[str, Path]:
    """The files beside an ONNX model in which it keeps its weights."""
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
        raise HarnessError(f"{path} keeps its weights in {absent[0]}, which is not beside it. Copy that file there.")
    return {place: path.parent / place for place in sorted(places)}
