"""From a user's code and its settings to one function `(model, inputs, labels, eps)`."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from torch import Tensor

from harness.attacks import public
from harness.core.errors import HarnessError
from harness.protocol.registry import USER_TARGET

BUDGET_NAMES = ("eps", "epsilon")


def bound(
    code: Any, name: str, settings: dict[str, Any], ours: Collection[str], shared: Collection[str]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return a function of `(model, inputs, labels, eps)` alone, and all the settings that it runs with.

    Of the harness's own settings, which are `ours`, the code gets only the `shared` ones.
    """
    arguments = {key: value for key, value in settings.items() if key in shared or key not in ours}
    if inspect.isclass(code):
        code = code(**arguments)
        arguments = {}
    if isinstance(code, public.Attack):
        if arguments:
            raise HarnessError(
                f"This {name} is set up already. Give {next(iter(arguments))} to its constructor instead."
            )
        settings = _with_declared(code, name, settings, ours)
        code = code.run
    budget_name = _budget_keyword(code, name, arguments)
    if isinstance(code, partial):
        # Reports tell the variants of a function apart by their settings.
        settings = {key: value for key, value in code.keywords.items() if key not in ours} | settings
    if budget_name:
        return partial(_with_named_budget, partial(code, **arguments), budget_name), settings
    return partial(code, **arguments), settings


def _budget_keyword(code: Callable[..., Any], name: str, arguments: dict[str, Any]) -> str | None:
    """Return the name under which the function takes the budget, or None if that is its fourth parameter."""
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


def _with_declared(attack: public.Attack, name: str, settings: dict[str, Any], ours: Collection[str]) -> dict[str, Any]:
    """Return the settings, with the traits and the fields of the attack."""
    traits = {key: getattr(attack, key) for key in ours if hasattr(attack, key)}
    for key, value in traits.items():
        if settings.get(key, value) != value:
            raise HarnessError(f"{name} has {key}={value}, not {settings[key]}. Leave that setting out.")
    return settings | traits | dict(attack)


def name_of(code: Any) -> str:
    while isinstance(code, partial):
        code = code.func
    # The name of a lambda is in angle brackets.
    return str(getattr(code, "__name__", type(code).__name__)).strip("<>")
