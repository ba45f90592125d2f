"""A user's attack: a function, or a class whose instances are such functions."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ConfigDict, PrivateAttr

from harness.attacks.base import AttackBatch, Proposal, Traits
from harness.attacks.black_box import exact_scores, label_alone, seen_through
from harness.attacks.gradients import GradientAttack, WatchedModel, log_odds_loss, unusable
from harness.attacks.method import Method
from harness.core.budgets import Norm
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, described
from harness.core.user_code import code_hash, importing_from, named_object, source_files
from harness.models.classifier import Classifier


class OwnAttack(GradientAttack):
    """Calls `function(model, inputs, labels, eps, **settings)`, which returns the inputs to verify."""

    model_config = ConfigDict(extra="allow")
    kind = "own"
    norm: Norm
    access: Literal["gradients", "scores", "labels"] = "gradients"
    deterministic: bool = False
    _name: str = PrivateAttr()
    _function: Callable[..., Any] = PrivateAttr()
    _code_hash: str = PrivateAttr()

    @classmethod
    def load(cls, name: str, target: str, folders: Sequence[Path], settings: dict[str, Any]) -> "OwnAttack":
        if "norm" not in settings:
            raise HarnessError(f"The attack {name} does not say what its budget measures. Add norm: linf to its file.")
        attack, (module, _, member) = cls(**settings), target.rpartition(".")
        extra = attack.model_extra or {}
        try:
            with importing_from(folders):
                found = named_object(module, member)
                file = Path(inspect.getfile(inspect.unwrap(found)))
            function: Any = found(**extra) if inspect.isclass(found) else found
            arguments = {} if inspect.isclass(found) else extra
            inspect.signature(function).bind("model", "inputs", "labels", "eps", **arguments)
        except HarnessError:
            raise
        except Exception as error:
            raise HarnessError(
                f"Cannot load the attack {target} ({described(error)}). _target_ names a function "
                "(model, inputs, labels, eps, ...) in a module in the config folder or the current one."
            ) from error
        root = next((folder for folder in folders if file.is_relative_to(folder)), None)
        files = (source_files(root, module) if root else None) or [file]
        attack._name, attack._code_hash = name, code_hash(member, files)
        attack._function = lambda *given: function(*given, **arguments)
        return attack

    @property
    def label(self) -> str:
        return self._name

    @property
    def traits(self) -> Traits:
        gradients = self.access == "gradients"
        method = Method(iterative=gradients, draws=self.eot if gradients else 1, naive=self.naive, counts_queries=False)
        return Traits(norm=self.norm, access=self.access, deterministic=self.deterministic, wrapped=True, method=method)

    def identity(self, dataset: Dataset) -> str:
        """An edit to the code makes another attack."""
        return f"{self.version}+{self._code_hash}"

    def view(self, model: Classifier) -> Classifier:
        visible = {"labels": label_alone, "scores": exact_scores}.get(self.access)
        return seen_through(model, visible) if visible else super().view(model)

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            counted = replace(model, queries=0)
            watched = WatchedModel(counted, targets.goals)
            try:
                found = self._function(watched, targets.inputs.clone(), targets.labels.clone(), budget)
                found = torch.as_tensor(found).detach().to(targets.inputs)
            except Exception as error:
                raise HarnessError(f"The attack {self.label} failed ({described(error)}). Mend its code.") from error
            if found.shape != targets.inputs.shape:
                raise HarnessError(
                    f"The attack {self.label} returned the shape {tuple(found.shape)} for inputs of "
                    f"{tuple(targets.inputs.shape)}. Return one image per input."
                )
            blind = watched.never_had_a_gradient()
            if watched.partial_gradients and not watched.took_whole_gradients:
                # It works in chunks, so which rows had a gradient has to be asked of the model.
                blind = unusable(model.gradient(targets.inputs, targets.goals, log_odds_loss))
                blind |= not any(watched.partial_gradients)
            yield Proposal(found, counted.queries // len(targets), no_gradient=blind)
