"""`harness.sweep`: several models under several attacks, run so that they can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness.analysis.checks.masking import Masking
from harness.analysis.comparison import Query
from harness.analysis.select.attacks import Choice
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gather import gather, settled
from harness.api.arguments import Place, RunOptions, checked, is_stored_name, listed, plain, store_or_memory
from harness.api.compare import Comparison
from harness.api.evaluate import logged
from harness.api.isolation import isolated
from harness.api.specs import attack_spec, model_request, spec_for, under_attack
from harness.core.attack_word import AttackWord
from harness.core.errors import HarnessError, suggest
from harness.core.serving import Serving, is_url
from harness.core.specs import DEFAULT_ATTACK, REQUEST_KEYS, AttackSpec, ModelRequest, SampleCount, Spec
from harness.protocol.domain import Domain
from harness.runner.job import built_in_type, domain_for
from harness.runner.run import CheckModels, run_specs
from harness.store.base import Store


@isolated()
def sweep(
    models: Mapping[str, Any] | Sequence[Any],
    x: Any = None,
    y: Any = None,
    *,
    attacks: Any = None,
    by: str | Sequence[str] | None = None,
    settle: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> Comparison:
    """Run every attack on every model, and compare the models on the samples that all of them get right.

    Args:
        models: A mapping from names to models, or a list of models, which then get default names.
        x: The data, as for `evaluate`.
        y: The labels, where `x` holds only samples.
        attacks: A list of attacks as `evaluate` takes them, such as ["fgsm@0.1", "pgd:steps=50@0.1"].
            The default is that of `evaluate`.
        by: A setting or tag, or several, to group the models by.
        settle: Attack more samples until there is a winner, or the data ends. `samples` is where it starts.
        store: A folder or an MLflow tracking URI. Without one, no run is saved.
        mlflow_experiment: The store's experiment to write to, as for `evaluate`.
        **options: `eps`, `evade`, `defence`, `attack_settings`, `model_settings`, `data_settings`, `tags`, `samples`,
            `repeats`, `protocol_seed`, `min_accuracy`, `batch_size`, `max_queries`, `data_dir`, `device` and `trust`,
            as for `evaluate`. `eps` may be a list, and goes to the attacks that have no budget after an @. An
            attack's setting goes to those that have it. `defence`, `model_settings` and `tags` may map models' names
            to each one's value.

    >>> sweep({"a": net_a, "b": net_b}, x, y, attacks=["fgsm@0.1", "pgd@0.1"]).verdict  # doctest: +SKIP
    """
    entries = grid_models(models)
    given, judge = RunOptions.of(options, sweep), checked(Query, {"by": by}).ranking
    opened = store_or_memory(store, mlflow_experiment, [entry.model for entry in entries])
    evidence_of = partial(Grid(opened, entries, x, y, given.attack_or(attacks), given).evidence, common=True)
    ranking = settled(evidence_of, judge, given.scope.samples) if settle else judge(evidence_of())
    return Comparison(ranking, has_fill=False)


@dataclass(frozen=True)
class GridModel:
    model: Any
    # None stands for its default name.
    name: str | None = None
    # Its key in arguments that have a value for each model.
    key: str | None = None


def grid_models(models: Mapping[str, Any] | Sequence[Any]) -> list[GridModel]:
    if isinstance(models, Mapping):
        entries = [GridModel(model, name=name, key=name) for name, model in models.items()]
    else:
        entries = [GridModel(model) for model in listed(models)]
    if not entries:
        raise HarnessError("There is no model to evaluate. Pass some, as in {'a': net_a, 'b': net_b}.")
    return entries


class Grid:
    """The specs of every model under every attack, which `gate` and `card` run too.

    The data is read once, and `max_queries` holds over all the calls of `evidence`.
    """

    def __init__(
        self, store: Store, models: Sequence[GridModel], x: Any, y: Any, attacks: Any, options: RunOptions
    ) -> None:
        self._workspace = options.workspace(store)
        self._protocol = options.protocol
        specs = model_specs(store, models, x, y, options)
        labelled = _attack_specs(attacks, options, domain_for(specs[0], self._workspace))
        self._cells = [(spec, *each) for spec in specs for each in labelled]

    def evidence(
        self, samples: SampleCount | None = None, *, common: bool, check_models: CheckModels | None = None
    ) -> Evidence:
        """Run what the store lacks, on the options' samples or on these. `run_specs` explains the keywords."""
        protocol = self._protocol.model_copy(update={"samples": samples or self._protocol.samples})
        specs = [(under_attack(spec, attack, protocol), self._workspace) for spec, attack, _ in self._cells]
        ended = run_specs(specs, "comparison", common=common, check_models=check_models)
        models = {result.model.name: result.model for _, result in ended if result.model}
        runs = [(job, result.evaluation) for job, result in ended if result.evaluation]
        choices: dict[tuple[str, float], Choice] = {}
        for job, run in runs:
            label = None if job.is_one_of_several else self._cells[job.asked][2]
            if run.attack.role.breaks_samples:
                choices.setdefault((run.attack.key, run.eps), Choice(label or run.title, run.attack, run.eps))
        if len({choice.label for choice in choices.values()}) < len(choices):
            raise HarnessError(
                "Two different attacks have the same name, so no table could tell them apart. Rename one."
            )
        _, first = runs[0]
        catalogue, scope = Catalogue.of(self._workspace.store), Scope(**protocol.model_dump())
        evidence = gather(
            catalogue, list(models.values()), list(choices.values()), scope, Data(first.dataset, first.data)
        )
        logged(Masking(evidence).warnings)
        return evidence


def model_specs(store: Store, models: Sequence[GridModel], x: Any, y: Any, options: RunOptions) -> list[Spec]:
    """Return each model's spec on the data, still without an attack."""
    requests = [_model_request(entry, models, options, store) for entry in models]
    base = spec_for(requests, x, y, options.data_settings, options.evade)
    return [base.model_copy(update={"model": request}) for request in requests]


def _model_request(entry: GridModel, models: Sequence[GridModel], options: RunOptions, store: Store) -> ModelRequest:
    def for_this_model(argument: Any) -> Any:
        is_by_model = isinstance(argument, Mapping) and argument and argument.keys() <= {each.key for each in models}
        return argument.get(entry.key) if is_by_model else argument

    settings = for_this_model(options.model_settings)
    urls = [each.model for each in models if isinstance(each.model, str) and is_url(each.model)]
    if settings and urls and not any(entry.model is url for url in urls):
        # Where a file and a URL share their settings, the keys for a server go to the URL alone.
        settings = {key: value for key, value in settings.items() if key not in Serving.model_fields}
    are_stored = [is_stored_name(each.model, store) for each in models]
    if settings is options.model_settings and is_stored_name(entry.model, store) and not all(are_stored):
        # A stored model has its own, so shared settings are meant for the others.
        settings = None
    tags, defence = for_this_model(options.tags), for_this_model(options.defence)
    return model_request(entry.model, store, name=entry.name, settings=settings, tags=tags, defence=defence)


def _attack_specs(given: Any, options: RunOptions, domain: Domain) -> list[tuple[AttackSpec, str | None]]:
    """Return each attack, with the word that the user called it by if that names it fully."""
    attacks = listed(DEFAULT_ATTACK if given is None else given)
    if not attacks:
        raise HarnessError("attacks is empty. Name one, as in attacks=['pgd@0.1'].")
    specs: list[tuple[AttackSpec, str | None]] = []
    for attack, settings in zip(attacks, settings_by_attack(attacks, options, domain), strict=True):
        word = attack if isinstance(attack, str) else None
        shares_eps = options.eps is not None and not (word and AttackWord.read(word).budget)
        for_all = (*(["eps"] if shares_eps else []), *(["curve"] if "curve" in settings else []))
        for budget in listed(plain(options.eps)) if shares_eps else [None]:
            spec = attack_spec(attack, budget, settings, domain)
            spec = spec.model_copy(update={"shares_budgets": shares_eps, "typed_for_all": for_all})
            specs.append((spec, None if shares_eps else word))
    if options.eps is not None and not any(spec.shares_budgets for spec, _ in specs):
        raise HarnessError("Every attack has its budget after an @, so eps would have no effect. Leave it out.")
    return specs


def settings_by_attack(attacks: Sequence[Any], options: RunOptions, domain: Domain) -> list[dict[str, Any]]:
    """A setting goes to the built-in attacks that have it, or else to the user's own."""
    settings = dict(options.attack_settings or {})
    types = [built_in_type(attack_spec(attack, None, None, domain), domain) for attack in attacks]
    for_all = {*REQUEST_KEYS, "norm", "targeted"}
    built_in_keys = {key for attack_class in types if attack_class for key in attack_class.model_fields}
    unclaimed = {key.partition(".")[0] for key in settings} - for_all - built_in_keys
    if unclaimed and all(types):
        key = min(unclaimed)
        raise HarnessError(f"None of the attacks has a setting {key}. {suggest(key, built_in_keys)}")
    by_attack = []
    for attack_class in types:
        keys = for_all | (set(attack_class.model_fields) if attack_class else unclaimed)
        by_attack.append({key: value for key, value in settings.items() if key.partition(".")[0] in keys})
    return by_attack
