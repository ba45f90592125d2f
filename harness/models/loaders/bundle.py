"""From what the user typed to a model's files and format, without loading or running any of it."""

import importlib.util
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.errors import HarnessError, first_line, imported
from harness.core.hashing import digest, file_digest
from harness.models.identity.user_code import module_file, require_no_secrets_in_code, source_files
from harness.models.loaders.formats import FORMATS, HUB_FILES, JOINT_PROCESSOR, TEXT_FILES, format_of

MAX_BYTES = 8 * 10**9
CODE_FOLDER = "code"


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
        form, suffix = format_of(path)
        return Bundle(form.name, path.stem, {f"model{suffix}": path, **form.files_beside(path)}, f"model{suffix}")
    for form in FORMATS:
        if patterns := form.patterns_in(path):
            return folder_bundle(form.name, path, patterns)
    raise HarnessError(
        f"{path} is no TensorFlow SavedModel, MLflow model or Hugging Face model with safetensors. "
        "Set model.path to one of those, or to a model's file."
    )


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


def hub_folder(name: str, key: str, only: str | None = None) -> Path:
    """Download the model `REPOSITORY[@REVISION]`, which is the value of `key`, or `only` this file of it."""
    hub = imported("huggingface_hub", "huggingface")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, revision = name.partition("@")
    # The client would fetch a list of programs, and tell the hub which of them it runs under.
    constants = imported("huggingface_hub.constants", "huggingface")
    was_disabled, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        patterns = [only] if only else [*HUB_FILES, JOINT_PROCESSOR, *TEXT_FILES]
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
