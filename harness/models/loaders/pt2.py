"""Programs saved by torch.export, as .pt2 files."""

import io
import json
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch
from torch.export.passes import move_to_device_pass

from harness.core.errors import HarnessError
from harness.models.loaders.fixed_batches import for_any_batch_size
from harness.models.loaders.inference_mode import SWITCHED_NOTE, switch_exported
from harness.models.loaders.torch_modules import from_module
from harness.models.network import Network, untrusted

# torch.export.load evaluates sizes as Python expressions, and writes names into source code.
SIZE_WORDS = "Symbol|Integer|Float|Rational|Add|Mul|Pow|FloorDiv|Mod|PythonMod|Max|Min|True|False"
SIZE_WORDS += "|Equality|Unequality|GreaterThan|LessThan|StrictGreaterThan|StrictLessThan|And|Or|Not"
PLAIN = {
    "expr_str": re.compile(rf"(?:(?:{SIZE_WORDS})\b|'[a-z]+\d+'|[a-z]+=|\d|[-(), ])*+"),
    "target": re.compile(
        r"(torch\.ops\.(aten|prims|higher_order)(?!\.from_file)|_operator)(\.\w+){1,2}|torch\.sym_\w+"
    ),
    **dict.fromkeys(
        ("name", "as_name", "parameter_name", "buffer_name", "tensor_constant_name", "fqn", "forward_arg_names"),
        re.compile(r"[\w.-]*"),
    ),
    **dict.fromkeys(("in_spec", "out_spec"), re.compile(r"(?!.*(default_factory|__enum__)).*", re.DOTALL)),
}
PLAIN["as_operator"] = PLAIN["target"]
GPU = re.compile(rb'\{"type": ?"(cuda|mps|xpu)", ?"index": ?(\d+|null)\}')


def load_exported(path: Path, device: str, output: int | str | None, trusted: bool) -> Network:
    hazard = None if trusted else next(_hazards(path), None)
    if hazard:
        raise untrusted(f"{path.name} holds {hazard}")
    with warnings.catch_warnings(action="ignore"), _opened(path) as file:
        program = move_to_device_pass(torch.export.load(file), device)
        # Guards are Python source from the file.
        module = program.module(check_guards=False)
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    if len(inputs) != 1:
        raise HarnessError(f"{path.name} takes {len(inputs)} inputs. Export a model that takes the samples alone.")
    notes = (SWITCHED_NOTE,) if switch_exported(module) else ()
    module.validate_inputs = False  # type: ignore[assignment]
    module.requires_grad_(False)
    shape = tuple(side if isinstance(side, int) else None for side in inputs[0].shape)
    types = (inputs[0].dtype,)
    # Stacking rounds differently, which shows in half precision.
    if shape[0] and all(weight.element_size() >= 4 for weight in module.parameters()):
        unfixed = for_any_batch_size(module, shape, inputs[0].dtype, device, output)
        if unfixed:
            return from_module(unfixed, None, notes, input_shape=(None, *shape[1:]), input_types=types)
    return from_module(module, output, notes, input_shape=shape, input_types=types)


def _hazards(path: Path) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            place = member.partition("/")[2]
            if re.search(r"aotinductor|custom_obj|opaque_obj|^data/(weights|constants)/.*\.pt$", place):
                yield f"compiled or pickled parts ({place})"
            elif place.startswith("data/sample_inputs/") and archive.read(member):
                try:
                    torch.load(io.BytesIO(archive.read(member)), "cpu", weights_only=True)
                except Exception:
                    yield "pickled example inputs"
            elif place.startswith(("models/", "data/")) and place.endswith(".json"):
                yield from _odd_values(json.loads(archive.read(member)), "")


def _odd_values(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _odd_values(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _odd_values(item, key)
    elif key == "use_pickle" and value:
        yield "pickled weights or constants"
    elif isinstance(value, str) and key in PLAIN and not PLAIN[key].fullmatch(value):
        yield f"more than plain tensor operations ({value[:60]!r})"


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """torch.export.load has no map_location, so a program that names a GPU is read from a copy that names the CPU."""
    with zipfile.ZipFile(path) as archive:
        names_a_gpu = any(GPU.search(archive.read(name)) for name in archive.namelist() if name.endswith(".json"))
        if not names_a_gpu:
            with path.open("rb") as file:
                yield file
            return
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w") as copy:
                for name in archive.namelist():
                    copy.writestr(name, _on_the_cpu(name, archive.read(name)))
            file.seek(0)
            yield file


def _on_the_cpu(name: str, content: bytes) -> bytes:
    if name.endswith(".json"):
        return GPU.sub(b'{"type": "cpu", "index": null}', content)
    # The example inputs are not needed, and are on the GPU too.
    return b"" if "/data/sample_inputs/" in name else content
