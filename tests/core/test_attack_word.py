"""Whatever is printed of an attack is read back as that attack, by every command and by Python."""

import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harness
from harness.analysis.select.attacks import Selector
from harness.core.attack_word import AttackWord
from harness.core.commands import commands_for
from harness.core.specs import AttackSpec, ModelRequest, Spec
from harness.runner.request import describe_attack
from harness.store.memory import MemoryStore
from harness.store.records.evaluations import find_evaluations
from tests.by_hand import IMAGES, LABELS, mlp
from tests.planted import plant_model
from tests.support import composed, planned, run

READERS = {
    "aggregate": (),
    "table": (),
    "card": ("name=a",),
    "export": ("name=a",),
    "diff": ("baseline=a", "candidate=b"),
    "gate": ("baseline=a", "candidate=b", "max_drop=0.1"),
    "copy": ("source=a", "target=b"),
}
SOURCE = "net@champion, v:2"


@pytest.mark.parametrize(
    "keys",
    [
        "attack=pgd attack.steps=50 attack.eps=8/255 attack.stop_early=false attack.curve=[0.2,4/255]",
        "attack=boundary attack.steps=5 attack.stop_early=false",
        "attack=strongest attack.norm=l2 attack.access=labels",
        "attack=cascade attack.stages=[fgsm,pgd:steps=50,foolbox.LinfPGD:options.steps=3]",
        "attack=foolbox attack.name=DDNAttack attack.options.steps=20",
        "attack=corruption attack.name=fog attack.eps=2",
        "attack=certify attack.draws=50",
        "attack=clean",
        f"attack=transfer 'attack.source={SOURCE}'",
    ],
)
def test_every_command_reads_an_attack_as_reports_and_suggested_commands_print_it(blank, keys):
    model = plant_model(blank, SOURCE)
    (job,) = planned("evaluate", keys)
    asked, record = job.request, describe_attack(job.request, model)
    in_reports = job.title.partition(" ")[2]
    (again,) = planned("evaluate", ["-m", f"attack={in_reports}"])
    assert (again.request.attack, again.request.eps) == (asked.attack, asked.eps)

    attack = record.spec(asked.eps).model_copy(update={"curve": asked.curve, "stop_early": asked.stop_early})
    (command,) = commands_for([Spec(model=ModelRequest(name=model.name), attack=attack)])
    (again,) = planned("evaluate", shlex.split(command)[2:])
    for field in ("attack", "eps", "curve", "stop_early"):
        assert getattr(again.request, field) == getattr(asked, field)

    assert Selector.parse(in_reports).matches(record)
    for reader, words in READERS.items():
        for word in (f"attack={in_reports}", f"attacks={in_reports}", f"attacks=[{in_reports},fgsm]"):
            assert composed(reader, [*words, word])[0].config["attacks"][0] == in_reports


@pytest.mark.parametrize(
    "word",
    [
        "pgd:steps=2:curve=[0.05]@0.1",
        "boundary:steps=2:norm=l2:stop_early=false@1",
        "cascade:stages=[fgsm,pgd:steps=2]@0.1",
    ],
)
def test_python_takes_the_words_of_commands_and_its_own(word):
    (job,) = planned("evaluate", [f"attack={word}"])
    store = MemoryStore()
    options = {"samples": 5, "repeats": 1, "store": store, "name": "m"}
    printed = harness.evaluate(mlp(), IMAGES, LABELS, attack=word, **options).attack
    (stored,) = find_evaluations(store)
    assert (stored.attack.settings, stored.curve) == (job.request.attack.model_dump(mode="json"), job.request.curve)
    assert harness.evaluate(mlp(), IMAGES, LABELS, attack=printed, **options).attack == printed
    assert harness.compare(attacks=printed, store=store).to_dict()["attacks"][0]["selector"] == printed


@settings(max_examples=40)
@given(st.text("ab :@,=[]{}'\"\\$ü", min_size=1, max_size=6))
def test_any_text_survives_as_a_setting(text):
    spec = AttackSpec(name="transfer", settings={"source": text, "steps": 3}, eps=0.5)
    assert AttackSpec.parse(spec.word) == spec
    swept = composed("evaluate", ["-m", f"attack={spec.word},fgsm"])
    assert (len(swept), swept[0].config["attack"]["source"]) == (2, text)


def test_published_corruptions_are_chosen_without_their_folder_and_run_only_with_it(blank):
    word = str(AttackWord.in_reports("corruption.fog", {"name": "fog", "published": "/data/C"}, "3"))
    assert word == "corruption.fog:published@3"
    (job,) = planned("evaluate", "attack=corruption.fog")
    generated = describe_attack(job.request, plant_model(blank, "m"))
    folder = {"published": "/data/C"}
    published = generated.model_copy(update={"settings": generated.settings | folder, "changed": folder})
    assert [Selector.parse(word).matches(record) for record in (published, generated)] == [True, False]
    assert composed("evaluate", f"attack={word} attack.published=C")[0].config["attack"]["published"] == "C"
    run("evaluate", f"attack={word}").refused("published=FOLDER")


@pytest.mark.parametrize("text", ["", "@0.1", "pgd:steps", "pgd@0.1@0.2", "pgd@much"])
def test_a_word_that_cannot_be_read_is_refused(text):
    with pytest.raises(harness.HarnessError, match=f"Cannot read the (attack|budget of) {re.escape(text)}"):
        AttackSpec.parse(text)
