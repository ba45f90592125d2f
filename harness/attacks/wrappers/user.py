"""A user's attack: a function, a class whose instances are such functions, or a subclass of `harness.Attack`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import ConfigDict, PrivateAttr, ValidationError
from torch import Tensor

from harness.attacks import public
from harness.attacks.black_box.base import exact_scores, label_alone, seen_through
from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradients import log_odds_loss, unusable
from harness.attacks.wrappers.binding import bound, name_of
from harness.attacks.wrappers.fingerprint import Fingerprint, recordable
from harness.attacks.wrappers.watched import WatchedForChanges, WatchedSamples
from harness.core.behaviour import Access
from harness.core.budgets import Measure, Norm
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, described
from harness.models.classifier import Classifier
from harness.models.identity.user_code import code_hash, importing_from, named_object, package_files, source_files
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.registry import USER_KIND, USER_TARGET
from harness.protocol.traits import Method, Traits

SIGNATURE = "(model, inputs, labels, eps, ...)"
VISIBLE = {"labels": label_alone, "scores": exact_scores}


class UserAttack(Attack):
    """Calls `function(model, inputs, labels, eps, **settings)`, which returns the inputs to verify.

    The fields of a subclass are the harness's settings. All other keys go to the function, or to a class's constructor.
    """

    model_config = ConfigDict(extra="allow")
    kind = USER_KIND
    revision = 3
    is_users = True
    unchanged_fix = "Make it return the changed inputs, or try them on the model that it is given."
    _name: str = PrivateAttr()
    _function: Callable[..., Any] = PrivateAttr()
    _code_hash: str = PrivateAttr()
    _from_python: bool = PrivateAttr(False)
    _notes: tuple[str, ...] = PrivateAttr(())

    @classmethod
    def load(
        cls,
        name: str,
        target: str,
        folders: Sequence[Path],
        settings: dict[str, Any],
        default_norm: Measure | None = None,
    ) -> Self:
        """Return the attack that a config file describes.

        Args:
            name: The name of that file.
            target: `module.member`.
            folders: Where the module may be, besides the installed packages.
            settings: The other keys of the file.
            default_norm: For a file that names no norm. Without one, that is an error.
        """
        module, _, member = target.rpartition(".")
        try:
            with importing_from(folders):
                code = named_object(module, member)
                file = Path(inspect.getfile(inspect.unwrap(code)))
            # A subclass may have made a setting of its norm, for example.
            fields = code.model_fields if inspect.isclass(code) and issubclass(code, public.Attack) else ()
            function, settings = bound(code, name, settings, cls.model_fields, fields)
        except (HarnessError, ValidationError):
            raise
        except Exception as error:
            raise HarnessError(
                f"Cannot load the attack {target} ({described(error)}). _target_ names a function "
                f"{SIGNATURE} in a module in the config folder or the current one."
            ) from error
        if default_norm:
            settings = {"norm": default_norm} | settings
        if "norm" not in settings:
            raise HarnessError(f"The attack {name} does not say what its budget measures. Add norm: linf to its file.")
        root = next((folder for folder in folders if file.is_relative_to(folder)), None)
        files = source_files(root, module) if root else []
        return cls._calling(function, name, settings, code_hash(member, files or package_files(file)))

    @classmethod
    def of(cls, code: Any, settings: dict[str, Any], default_norm: Measure | None = None) -> Self:
        """Return the attack that was handed over in Python.

        Args:
            code: A function, a callable object, an instance of `harness.Attack`, or the class of either.
            settings: As in a config file. The code also gets one such as `norm`, if it has a parameter of that name.
            default_norm: For an attack that names no norm. Without one, it is `linf`, and the run has a note.
        """
        name = name_of(code)
        try:
            parameters = () if isinstance(code, public.Attack) else inspect.signature(code).parameters
            function, settings = bound(code, name, settings, cls.model_fields, parameters)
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
    def _calling(cls, function: Callable[..., Any], name: str, settings: dict[str, Any], code: str) -> Self:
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
    def knows_only_classes(self) -> bool:
        return True

    def identity(self, dataset: Dataset) -> str:
        """An edit to the code makes another attack."""
        return f"{self.version}+{self._code_hash}"

    def notes(self, outputs: int) -> tuple[str, ...]:
        return self._notes

    def _proposed(self, model: Callable[[Any], Tensor], batch: AttackBatch, budget: float) -> Tensor:
        try:
            returned = self._function(model, batch.domain.to_user(batch.inputs), batch.labels.clone(), budget)
        except HarnessError:
            raise
        except Exception as error:
            raise HarnessError(f"The attack {self.label} failed ({described(error)}). Fix its code.") from error
        return batch.domain.from_user(returned, batch.inputs, by=f"The attack {self.label}").detach()


class _ModelView(WatchedForChanges):
    """Attacks that were written for a torch module often call these two, which have nothing to do here."""

    def eval(self) -> Self:
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """The weights never get a gradient."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the model is a function from a batch to logits, and has no {name}")


class UserTensorAttack(GradientAttack, UserAttack):
    """A user's attack on continuous inputs. It gets them as a tensor, through which it may take gradients.

    Args:
        norm: The threat. A config file must give it. Default: `linf` in Python.
        access: What the model shows to your function: `gradients`, `scores` or `labels`.
        deterministic: Your function draws nothing at random, so it runs once for all repeats.
    """

    norm: Norm
    access: Access = "gradients"
    deterministic: bool = False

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

    def view(self, model: Classifier) -> Classifier:
        return seen_through(model, VISIBLE[self.access]) if self.access in VISIBLE else super().view(model)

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


class UserSampleAttack(UserAttack):
    """A user's attack on samples that carry no gradient: a list of strings, or a DataFrame.

    Args:
        norm: The threat, which must be one that the data has. Default: `characters` for texts, `linf` for tables.
        access: The most that the model shows to your function: `scores` or `labels`.
        deterministic: Your function draws nothing at random, so it runs once for all repeats.
    """

    norms = ("characters", "words", "disguise", "append", "linf", "l2", "l1", "l0", "cost")
    norm: Literal["characters", "words", "disguise", "append", "linf", "l2", "l1", "l0", "cost"]
    access: Literal["scores", "labels"] = "scores"
    deterministic: bool = False

    @property
    def traits(self) -> Traits:
        return Traits(
            norm=self.norm,
            access=self.access,
            least_access="labels",
            deterministic=self.deterministic,
            wrapped=True,
            method=Method(counts_queries=False, from_python=self._from_python),
        )

    def view(self, model: Classifier) -> Classifier:
        return seen_through(model, VISIBLE[self.access])

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        on_cpu = batch.to(torch.device("cpu"))
        for budget in budgets:
            counted = replace(model, queries=0)
            watched = WatchedSamples(counted, on_cpu, budget)
            found = self._proposed(watched, on_cpu, budget)
            yield Proposal(found.to(model.device), counted.queries // len(batch), causes=watched.causes(found))
