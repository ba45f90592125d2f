"""Error under common corruptions: per kind, and as mCE against a baseline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.analysis.evidence import Evidence
from harness.analysis.gaps import filling_commands, name_list
from harness.analysis.ranking import Row
from harness.core.errors import HarnessError
from harness.core.outcomes import Records
from harness.core.roles import Role
from harness.core.specs import Protocol
from harness.domains.image.corruptions import (
    ALEXNET_CLEAN_ERROR,
    ALEXNET_ERRORS,
    GENERATED,
    IMAGENET_C,
    KINDS,
    SEVERITIES,
)
from harness.stats.answers import unanswered, wrong_answers
from harness.stats.figures import mean_bounds, mean_figure, ratio_figure
from harness.stats.intervals import Scores
from harness.stats.summary import unanswered_text
from harness.store.attacks import AttackRecord
from harness.store.models import StoredModel

ALEXNET = "alexnet"
IMAGENET_CLASSES, IMAGENET_IMAGES = 1000, 50_000
ALEXNET_NOTE = (
    "AlexNet's errors hold for the published ImageNet-C only, on data with all 1,000 classes. "
    "Set baseline to a stored model."
)
GENERATED_NOTE = (
    "The corruptions were generated here. Their errors compare these models with each other, and not with figures "
    "published for CIFAR-10-C or ImageNet-C."
)


@dataclass(frozen=True)
class Edition:
    """The kinds that every model has met at all five severities, from one source of images."""

    name: str
    attacks: list[AttackRecord]
    # Shaped (model, kind, severity, sample). A baseline model comes last.
    trials: Records
    wrong: Scores
    clean_wrong: Scores


class Corruptions:
    def __init__(self, evidence: Evidence, baseline: str | None) -> None:
        self._evidence, self._alexnet = evidence, baseline == ALEXNET
        self.baseline = None if baseline in (None, ALEXNET) else evidence.catalogue.one_model(str(baseline))
        self.notes: list[str] = []
        models = (*evidence.models, *filter(None, [self.baseline]))
        self._runs = {model: evidence.alike(model, Role.CORRUPTION) for model in models}
        met = {key: runs[-1].attack for model in evidence.models for key, runs in self._runs[model].items()}
        # A newer version of the same images supersedes an older one.
        latest = {(attack.label, attack.settings["published"]): attack for attack in met.values()}
        by_source: dict[str, list[AttackRecord]] = {}
        for attack in sorted(latest.values(), key=lambda each: KINDS.index(each.settings["name"])):
            by_source.setdefault(attack.version.partition("+")[2].rpartition("-")[0], []).append(attack)
        self.editions = [edition for pair in by_source.items() if (edition := self._edition(*pair))]
        if baseline and not self.editions:
            raise HarnessError(
                "baseline is for mCE, and these models share no corruption. Evaluate them with attack=corruption."
            )
        if self._alexnet and not any(map(self._against_alexnet, self.editions)):
            raise HarnessError(ALEXNET_NOTE)
        if not baseline and any(edition.name == IMAGENET_C for edition in self.editions) and not self._has_all_classes:
            self.notes.append(f"There is no mCE. {ALEXNET_NOTE}")
        self.notes += [GENERATED_NOTE] * any(each.name == GENERATED for each in self.editions)

    def kind_rows(self) -> list[Row]:
        return [
            {
                "model": model.name,
                "images": edition.name,
                "corruption": attack.settings["name"],
                "samples": edition.trials.shape[-1],
                "error_by_severity": edition.wrong.high[index, kind].mean(1).tolist(),
                "error_by_severity_bounds": [
                    list(mean_bounds(edition.wrong[index, kind, severity])) for severity in range(len(SEVERITIES))
                ],
                **self._errors(edition, index, [kind], ("error", "CE", "relative_CE")),
            }
            for edition in self.editions
            for index, model in enumerate(self._evidence.models)
            for kind, attack in enumerate(edition.attacks)
        ]

    def summary_rows(self) -> list[Row]:
        rows = [
            {
                "model": model.name,
                "images": edition.name,
                "kinds": len(edition.attacks),
                "samples": edition.trials.shape[-1],
                "clean_error": float(edition.clean_wrong.high[index].mean()),
                "clean_error_bounds": list(mean_bounds(edition.clean_wrong[index])),
                "baseline": self.baseline.name
                if self.baseline
                else ALEXNET
                if self._against_alexnet(edition)
                else None,
                "worst_corruption": edition.attacks[int(edition.wrong.high[index].mean((1, 2)).argmax())].settings[
                    "name"
                ],
                **self._errors(edition, index, list(range(len(edition.attacks))), ("error", "mCE", "relative_mCE")),
            }
            for edition in self.editions
            for index, model in enumerate(self._evidence.models)
        ]
        return sorted(rows, key=lambda row: (row["images"], row["error"]))

    def _against_alexnet(self, edition: Edition) -> bool:
        return edition.name == IMAGENET_C and not self.baseline and self._has_all_classes

    @cached_property
    def _has_all_classes(self) -> bool:
        """Older runs do not count the data's classes. Their own labels may show all, or the size of the whole set."""
        evidence = self._evidence
        present = evidence.sample_table.get("classes_present") or len(np.unique(evidence.clean[0]["label"]))
        return present == IMAGENET_CLASSES or evidence.first_run.test_size == IMAGENET_IMAGES

    def _errors(self, edition: Edition, index: int, kinds: list[int], keys: tuple[str, ...]) -> Row:
        """The mean error, that against the baseline's, and the same for their rises over the clean error."""
        errors = Scores(edition.wrong.low[:, kinds].mean(2), edition.wrong.high[:, kinds].mean(2))
        clean = edition.clean_wrong[:, None]
        own = errors[index]
        row = mean_figure(keys[0], Scores(own.low.mean(0), own.high.mean(0)), "high")
        if self.baseline:
            theirs, their_clean = errors[-1], clean[-1]
        elif self._against_alexnet(edition):
            constants = [ALEXNET_ERRORS[edition.attacks[kind].settings["name"]] for kind in kinds]
            theirs = Scores.exact(np.outer(constants, np.ones(edition.trials.shape[-1])))
            their_clean = Scores.exact(ALEXNET_CLEAN_ERROR)
        else:
            return row | {f"{key}{suffix}": None for key in keys[1:] for suffix in ("", "_bounds", "_interval")}
        return (
            row | ratio_figure(keys[1], own, theirs) | ratio_figure(keys[2], own - clean[index], theirs - their_clean)
        )

    def _edition(self, name: str, attacks: list[AttackRecord]) -> Edition | None:
        evidence = self._evidence

        def lacking(attack: AttackRecord, models: list[StoredModel]) -> list[StoredModel]:
            stored = {
                model: {each for run in self._runs[model].get(attack.key, ()) for each in run.stored_budgets}
                for model in models
            }
            return [model for model in models if not stored[model] >= set(SEVERITIES)]

        shared = [attack for attack in attacks if not lacking(attack, evidence.models)]
        if left_out := [attack for attack in attacks if attack not in shared]:
            models = list(dict.fromkeys(model for attack in left_out for model in lacking(attack, evidence.models)))
            self.notes.append(
                f"{len(left_out)} of {len(attacks)} corruptions are left out of their table, since {name_list(models)} "
                f"lacks them at some severity. Run: {self._command(models, left_out)}"
            )
        if self.baseline and (absent := [attack for attack in shared if lacking(attack, [self.baseline])]):
            raise HarnessError(
                f"The baseline has not met these corruptions. Run:\n  {self._command([self.baseline], absent)}"
            )
        if not shared:
            return None
        models = [*evidence.models, *filter(None, [self.baseline])]
        outcomes = [[evidence.catalogue.outcomes(self._runs[model][each.key]) for each in shared] for model in models]
        layers = [
            each.predictions(severity, evidence.samples_wanted)
            for own in outcomes
            for each in own
            for severity in SEVERITIES
        ]
        size = min(map(len, layers))
        trials = np.array([layer[:size] for layer in layers]).reshape(len(models), len(shared), len(SEVERITIES), size)
        clean = np.array([own[0].samples[:size] for own in outcomes])
        self.notes += [
            f"{model.name}: its {unanswered_text(missing, 'corrupted images')}"
            for model, missing in zip(models, unanswered(trials), strict=True)
            if missing.any()
        ]
        labels = clean["label"][0]
        return Edition(name, shared, trials, wrong_answers(trials, labels), wrong_answers(clean, labels))

    def _command(self, models: list[StoredModel], attacks: list[AttackRecord]) -> str:
        evidence, attack = self._evidence, attacks[0]
        spec = attack.spec(3, name=attack.settings["name"] if len(attacks) == 1 else "all")
        protocol = Protocol(samples=evidence.samples_wanted, repeats=1, seed=evidence.seed)
        gaps = [evidence.data.gap(model, spec, protocol) for model in models]
        return "; ".join(filling_commands(gaps, evidence.catalogue.store.location))
