"""What makes unlike models comparable: the same attack at equal access, and each other's examples."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from harness.core.behaviour import least_of_unequal
from harness.core.errors import full_disk_explained
from harness.core.specs import DEFAULT_ATTACK
from harness.runner.borrowing import Attacked, borrow
from harness.runner.evaluate import evaluate, work_left
from harness.runner.query_bound import require_within_default_limit
from harness.runner.request import describe_attack, key_of
from harness.runner.result_text import result_text
from harness.store.attacks import AttackRecord
from harness.store.evaluations import find_evaluations, usable


def adapts_to_access(attack: AttackRecord) -> bool:
    """Whether it uses what a model shows, up to its setting `access`. Only such an attack is of concern here."""
    return not attack.is_own and attack.role.is_adversarial and attack.settings.get("access") is not None


def put_on_equal_terms(attacked: Iterable[Attacked]) -> Iterator[str]:
    """For the models that met the same attack on the same samples. Yields a line for each result."""
    groups: dict[Hashable, dict[str, Attacked]] = {}
    for each in attacked:
        run, request = each.run, each.request
        if request.budgets:
            key = (
                id(each.job.workspace.store),
                run.data_hash,
                run.attack.key,
                request.eps,
                request.curve,
                request.protocol,
            )
            groups.setdefault(key, {})[run.model_hash] = each
    with full_disk_explained():
        for group in groups.values():
            yield from _on_equal_terms(list(group.values()))


def _on_equal_terms(group: list[Attacked]) -> Iterator[str]:
    lenders = list(group)
    least = least_of_unequal(each.run.attack.access for each in group)
    for each in group:
        if least in (None, each.run.attack.access):
            continue
        request = replace(each.request, attack=each.request.attack.model_copy(update={"access": least}))
        job = each.job.with_request(request)
        if not work_left(job.workspace, each.model, request):
            key = key_of(request, each.model, describe_attack(request, each.model))
            runs = find_evaluations(job.workspace.store, units_key=key)
            lenders.append(Attacked.in_longest(job, each.model, usable(job.workspace.store, runs)))
            continue
        job.workspace.store.require_writable("Copy it to fill it, or leave fill out.")
        require_within_default_limit([job])
        finished = evaluate(job.workspace, each.model, request, job.model.own)
        lenders.append(Attacked(job, each.model, finished.evaluation))
        yield f"At equal access: {result_text(finished)}"
    if len(group) > 1 and group[0].run.attack.kind == DEFAULT_ATTACK:
        yield from borrow(group, lenders)
