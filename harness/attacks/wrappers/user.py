"""A user's attack: a function, a class whose instances are such functions, or a subclass of `harness.Attack`."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import ConfigDict, PrivateAttr, ValidationError
from torch import Tensor

from harness.attacks import public
from harness.attacks.black_box.base import exact_scores, label_alone, seen_through
from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradients import log_odds_loss, unusable
from harness.attacks.wrappers.fingerprint import Fingerprint, recordable
from harness.attacks.wrappers.watched import WatchedForChanges, WatchedModel
from harness.core.behaviour import Access
from harness.core.budgets import Norm
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, described
from harness.core.user_code import code_hash, importing_from, named_object, package_files, source_files
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.registry import USER_TARGET
from harness.protocol.traits import Method, Traits

SIGNATURE = "(model, inputs, labels, eps, ...)"
BUDGET_NAMES = ("eps", "epsilon")


class _ModelView(WatchedForChanges):
    """Attacks that were written for a torch module often call these two, which have nothing to do here."""

    def eval(self) -> Self:
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """The weights never get a gradient."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the model is a function from a batch to logits, and has no {name}")


class UserAttack(GradientAttack):
    """Calls `function(model, inputs, labels, eps, **settings)`, which returns the inputs to verify.

    Args:
        norm: What the budget measures.
        access: What the model shows to the function.
        deterministic: Run it once for all repeats.
        bpda, eot: See `GradientAttack`.
        **settings: All other keys go to the function, or to the constructor of a class.
    """

    model_config = ConfigDict(extra="allow")
    kind = "own"
    is_own = True
    unchanged_fix = "Make it return the changed inputs, or try them on the model that it is given."
    norm: Norm
    access: Access = "gradients"
    deterministic: bool = False
    _name: str = PrivateAttr()
    _function: Callable[..., Any] = PrivateAttr()
    _code_hash: str = PrivateAttr()
    _from_python: bool = PrivateAttr(False)
    _notes: tuple[str, ...] = PrivateAttr(())

    @classmethod
    def load(cls, name: str, target: str, folders: Sequence[Path], settings: dict[str, Any]) -> "UserAttack":
        """The attack that a config file describes.

        Args:
            name: The name of that file.
            target: `module.member`.
            folders: Where the module may be, besides the installed packages.
            settings: The other keys of the file.
        """
        module, _, member = target.rpartition(".")
        try:
            with importing_from(folders):
                code = named_object(module, member)
                file = Path(inspect.getfile(inspect.unwrap(code)))
            # A subclass may have made a setting of its norm, for example.
            fields = code.model_fields if inspect.isclass(code) and issubclass(code, public.Attack) else ()
            function, settings = _bound(code, name, settings, fields)
        except (HarnessError, ValidationError):
            raise
        except Exception as error:
            raise HarnessError(
                f"Cannot load the attack {target} ({described(error)}). _target_ names a function "
                f"{SIGNATURE} in a module in the config folder or the current one."
            ) from error
        if "norm" not in settings:
            raise HarnessError(f"The attack {name} does not say what its budget measures. Add norm: linf to its file.")
        root = next((folder for folder in folders if file.is_relative_to(folder)), None)
        files = source_files(root, module) if root else []
        return cls._calling(function, name, settings, code_hash(member, files or package_files(file)))

    @classmethod
    def of(cls, code: Any, settings: dict[str, Any], default_norm: Norm | None = None) -> "UserAttack":
        """The attack that was handed over in Python.

        Args:
            code: A function, a callable object, an instance of `harness.Attack`, or the class of either.
            settings: As in a config file. The code also gets one such as `norm`, if it has a parameter of that name.
            default_norm: For an attack that names no norm. Without one, it is `linf`, and the run has a note.
        """
        name = _name_of(code)
        try:
            parameters = () if isinstance(code, public.Attack) else inspect.signature(code).parameters
            function, settings = _bound(code, name, settings, parameters)
        except (HarnessError, ValidationError):
            raise
        except Exception as error:
            raise HarnessError(
                f"Cannot use {name} as an attack ({described(error)}). An attack is a name such as pgd, "
                f"a function {SIGNATURE}, a Foolbox attack or a subclass of harness.Attack."
            ) from error
        fingerprint = Fingerprint.of(function)
        attack = cls._calling(function, name, {"norm": default_norm or "linf"} | settings, fingerprint.hash)
        attack._from_python = True
        attack._notes = fingerprint.notes(name)
        if "norm" not in settings and default_norm is None:
            attack._notes += (
                f"The attack {name} does not say what its budget measures, so it is taken as Linf. "
                'attack_settings={"norm": "linf"} settles that, as does "l2", "l1" or "l0".',
            )
        return attack

    @classmethod
    def _calling(cls, function: Callable[..., Any], name: str, settings: dict[str, Any], code: str) -> "UserAttack":
        attack = cls(**{key: recordable(value) for key, value in settings.items()})
        attack._name = name
        attack._function = function
        attack._code_hash = code
        return attack

    @property
    def label(self) -> str:
        return self._name

    @property
    def target(self) -> str:
        return USER_TARGET

    @property
    def traits(self) -> Traits:
        gradients = self.access == "gradients"
        method = Method(
            iterative=gradients,
            draws=self.eot if gradients else 1,
            naive=self.naive,
            counts_queries=False,
            from_python=self._from_python,
        )
        return Traits(norm=self.norm, access=self.access, deterministic=self.deterministic, wrapped=True, method=method)

    def identity(self, dataset: Dataset) -> str:
        """An edit to the code makes another attack."""
        return f"{self.version}+{self._code_hash}"

    def notes(self, outputs: int) -> tuple[str, ...]:
        return self._notes

    def view(self, model: Classifier) -> Classifier:
        visible = {"labels": label_alone, "scores": exact_scores}.get(self.access)
        return seen_through(model, visible) if visible else super().view(model)

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            counted = replace(model, queries=0)
            watched = _ModelView(counted, batch.goal, batch.inputs)
            found = self._proposed(watched, batch, budget)
            blind = watched.never_had_a_gradient()
            if watched.partial_gradients and not watched.took_whole_gradients:
                # It works in chunks, so which rows had a gradient has to be asked of the model.
                blind = unusable(model.gradient(batch.inputs, batch.goal, log_odds_loss))
                blind |= not any(watched.partial_gradients)
            yield Proposal(found, counted.queries // len(batch), no_gradient=blind, causes=watched.causes(found))

    def _proposed(self, model: WatchedModel, batch: AttackBatch, budget: float) -> Tensor:
        try:
            returned = self._function(model, batch.inputs.clone(), batch.labels.clone(), budget)
            found = torch.as_tensor(returned).detach().to(batch.inputs)
        except Exception as error:
            raise HarnessError(f"The attack {self.label} failed ({described(error)}). Fix its code.") from error
        if found.shape != batch.inputs.shape:
            raise HarnessError(
                f"The attack {self.label} returned the shape {tuple(found.shape)} for inputs of "
                f"{tuple(batch.inputs.shape)}. Return one {batch.domain.sample_name} per input."
            )
        return found


def _bound(
    code: Any, name: str, settings: dict[str, Any], shared: Collection[str]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A function of `(model, inputs, labels, eps)` alone, and all the settings that it runs with.

    Of the harness's own settings, the code gets only the `shared` ones.
    """
    arguments = {key: value for key, value in settings.items() if key in shared or key not in UserAttack.model_fields}
    if inspect.isclass(code):
        code = code(**arguments)
        arguments = {}
    if isinstance(code, public.Attack):
        if arguments:
            raise HarnessError(
                f"This {name} is set up already. Give {next(iter(arguments))} to its constructor instead."
            )
        settings = _with_declared(code, name, settings)
        code = code.run
    budget_name = _budget_keyword(code, name, arguments)
    if isinstance(code, partial):
        # Reports tell the variants of a function apart by their settings.
        settings = {key: value for key, value in code.keywords.items() if key not in UserAttack.model_fields} | settings
    if budget_name:
        return partial(_with_named_budget, partial(code, **arguments), budget_name), settings
    return partial(code, **arguments), settings


def _budget_keyword(code: Callable[..., Any], name: str, arguments: dict[str, Any]) -> str | None:
    """The name under which the function takes the budget, or None if that is its fourth parameter."""
    signature = inspect.signature(code)

    def binding(*positional: str, **keywords: str) -> dict[str, Any] | None:
        try:
            return signature.bind("model", "inputs", "labels", *positional, **keywords, **arguments).arguments
        except TypeError:
            return None

    keyword = next((word for word in BUDGET_NAMES if word in signature.parameters and word not in arguments), None)
    by_position = binding("budget")
    if keyword is None or binding(**{keyword: "budget"}) in (None, by_position):
        # This raises the error that says what does not fit.
        signature.bind("model", "inputs", "labels", "eps", **arguments)
        return None
    if by_position is not None:
        fourth = list(by_position)[3]
        raise HarnessError(
            f"{name} could take the budget as {fourth}, its fourth parameter, or as {keyword}. "
            f"Make {keyword} the fourth, or give {fourth} a value among the attack's settings."
        )
    return keyword


def _with_named_budget(
    function: Callable[..., Any], keyword: str, model: Any, inputs: Tensor, labels: Tensor, budget: float
) -> Any:
    return function(model, inputs, labels, **{keyword: budget})


# The keys of users' stored runs hash this function by its name and by the module that first held it.
_with_named_budget.__module__ = USER_TARGET.rpartition(".")[0]


def _with_declared(attack: public.Attack, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, with the traits and the fields of the attack."""
    traits = {key: getattr(attack, key) for key in UserAttack.model_fields if hasattr(attack, key)}
    for key, value in traits.items():
        if settings.get(key, value) != value:
            raise HarnessError(f"{name} has {key}={value}, not {settings[key]}. Leave that setting out.")
    return settings | traits | dict(attack)


def _name_of(code: Any) -> str:
    while isinstance(code, partial):
        code = code.func
    # The name of a lambda is in angle brackets.
    return str(getattr(code, "__name__", type(code).__name__)).strip("<>")
