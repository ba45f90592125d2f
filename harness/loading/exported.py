"""Programs saved by torch.export, as .pt2 files."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from harness.errors import HarnessError
from harness.loading.network import Network, chosen_output, untrusted
from harness.loading.torch_modules import from_module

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


def load_exported(path: Path, device: str, output: int | str | None, trusted: bool) -> Network:
    if not trusted and (hazard := next(_hazards(path), None)):
        raise untrusted(f"{path.name} holds {hazard}")
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        program = move_to_device_pass(torch.export.load(file), device)
        # Guards are Python source from the file.
        module = program.module(check_guards=False)
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    if len(inputs) != 1:
        raise HarnessError(f"{path.name} takes {len(inputs)} inputs. Export a model that takes the images alone.")
    _leave_training_mode(module)
    module.validate_inputs = False  # type: ignore[assignment]
    module.requires_grad_(False)
    shape = tuple(side if isinstance(side, int) else None for side in inputs[0].shape)
    if shape[0]:
        stacked = _Stacked(module, shape[0], output)
        if stacked.works_on(shape, inputs[0].dtype, device):
            return from_module(stacked, None, input_shape=(None, *shape[1:]))
    return from_module(module, output, input_shape=shape)


def _hazards(path: Path) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            place = member.partition("/")[2]
            if re.search(r"aotinductor|custom_obj|opaque_obj|^data/(weights|constants)/.*\.pt$", place):
                yield f"compiled or pickled parts ({place})"
            elif place.startswith("data/sample_inputs/") and (content := archive.read(member)):
                try:
                    torch.load(io.BytesIO(content), "cpu", weights_only=True)
                except Exception:
                    yield "pickled example inputs"
            elif place.startswith(("models/", "data/")) and place.endswith(".json"):
                yield from _odd_values(json.loads(archive.read(member)), "")


def _odd_values(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _odd_values(each, inner)
    elif isinstance(value, list):
        for each in value:
            yield from _odd_values(each, key)
    elif key == "use_pickle" and value:
        yield "pickled weights or constants"
    elif isinstance(value, str) and key in PLAIN and not PLAIN[key].fullmatch(value):
        yield f"more than plain tensor operations ({value[:60]!r})"


def _leave_training_mode(module: torch.fx.GraphModule) -> None:
    """An export fixes the mode of dropout and batch norm as arguments, which eval() cannot reach."""
    for node in module.graph.nodes:
        if not (schema := getattr(node.target, "_schema", None)):
            continue
        arguments = {
            each.name: (index, value)
            for index, (each, value) in enumerate(zip(schema.arguments, node.args, strict=False))
        }
        if "dropout" in schema.name and "train" in arguments:
            node.update_arg(arguments["train"][0], False)
        elif "batch_norm" in schema.name and "training" in arguments and arguments.get("running_mean", (0, None))[1]:
            node.update_arg(arguments["training"][0], False)
    module.recompile()


class _Stacked(nn.Module):
    """Runs a program that was exported for one batch size on many such batches at once."""

    def __init__(self, module: nn.Module, size: int, output: int | str | None) -> None:
        super().__init__()
        self.module, self._size, self._output = module, size, output

    def forward(self, inputs: Tensor) -> Tensor:
        padded = torch.cat([inputs, inputs.new_zeros(-len(inputs) % self._size, *inputs.shape[1:])])
        run = torch.vmap(lambda batch: chosen_output(self.module(batch), self._output))
        return run(padded.unflatten(0, (-1, self._size))).flatten(0, 1)[: len(inputs)]

    def works_on(self, shape: tuple[int | None, ...], dtype: torch.dtype, device: str) -> bool:
        sides = [side for side in shape if side]
        try:
            with warnings.catch_warnings(action="error"):
                self(torch.zeros(2 * self._size, *sides[1:], dtype=dtype, device=device))
        except (RuntimeError, ValueError, Warning):
            return False
        return True
