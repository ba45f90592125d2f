"""Users' defences and ours in one chain. The oracle is the same steps, written out by hand."""

from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import HarnessError
from harness.cli.hydra.files import Configs
from harness.cli.hydra.job import Job
from harness.cli.specs import specs_of
from harness.core.origin import Interface
from harness.core.specs import ModelRequest
from harness.models.classifier import Classifier
from harness.runner.models.defences import defence_from_config, defence_from_python, with_defence
from harness.runner.models.loading import from_object
from harness.runner.models.stored import RequestedModel, ensure_model
from harness.runner.models.user import in_memory
from harness.runner.session import Session
from harness.runner.workspace import Workspace
from harness.store.memory import MemoryStore
from harness.store.records.models import model_named
from tests.by_hand import IMAGES, LABELS, mlp
from tests.models.support import dataset_of
from tests.support import aggregate, by_name, run


def dim(images):
    return images * 0.6


def lift(images):
    return images.numpy() * 0.8 + 0.2


def lift_by_hand(images):
    return images + (images * -0.2 + 0.2).detach()


def round_by_hand(images):
    return images + ((images * 3).round() / 3 - images).detach()


# Each link, and the same with its BPDA gradient.
LINKS = [(dim, dim), (lift, lift_by_hand), ({"bits": 2}, round_by_hand)]


def defended(network, value):
    return with_defence(Workspace(MemoryStore()), Classifier(network), defence_from_python(value), dataset_of())


@pytest.mark.parametrize("links", list(permutations(LINKS)))
def test_the_links_apply_in_their_order_and_the_gradient_passes_each(links):
    network = mlp()
    model = defended(network, [link for link, _ in links])
    images = inputs = IMAGES.clone().requires_grad_()
    for _, by_hand in links:
        images = by_hand(images)
    logits = network(images)
    torch.testing.assert_close(model.logits(IMAGES), logits)
    (expected,) = torch.autograd.grad(logits[:, 0].sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(model(inputs)[:, 0].sum(), inputs)[0], expected)


def test_the_detector_the_scale_and_randomness_hold_anywhere_in_a_chain():
    network = mlp()
    model = defended(network, [dim, "detector", {"logit_scale": 3}, dim])
    torch.testing.assert_close(model.logits(IMAGES), 3 * network(dim(dim(IMAGES))))
    assert model.detector and not model.random
    assert defended(network, [dim, "noise"]).random and defence_from_python([dim, "noise"]).random


def test_equal_chains_are_one_defence_and_another_order_is_another():
    same = [
        (["bit_depth", "jpeg"], {"jpeg": 75, "bits": 3}),
        ([dim], dim),
        ([], None),
        ([["jpeg", dim], "detector"], {"chain": ["jpeg", dim], "detector": 25}),
    ]
    for first, second in same:
        assert defence_from_python(first) == defence_from_python(second)
    chains = [["bit_depth", "jpeg"], ["jpeg", "bit_depth"], ["jpeg", "jpeg"], "jpeg", [dim, "jpeg"], ["jpeg", dim]]
    others = [defence_from_python(chain) for chain in [*chains, dim, [dim, "detector"], [dim, dim], [lift, "jpeg"]]]
    assert len({str(each.identity) for each in others}) == len({each.label for each in others}) == len(others)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"chain": ["jpeg"], "bits": 3}, "where defence.bits comes"),
        ({"chain": ["detector"], "detector": 3}, "defence.detector twice"),
        ({"chain": ["jpg"]}, "Did you mean jpeg"),
        ({"chain": [{"bits": 9}]}, "defence.bits=9 is not valid"),
    ],
)
def test_a_faulty_chain_is_refused(settings, phrase):
    with pytest.raises(HarnessError, match=phrase):
        defence_from_config(settings, None)


def test_a_chain_is_stored_whole_with_what_was_found_of_each_link():
    workspace, dataset = Workspace(MemoryStore(), min_accuracy=0), dataset_of()
    model = in_memory(workspace, partial(from_object, mlp(), None, "cpu"), Interface(), dataset)
    request = ModelRequest(name="chained", defence=defence_from_python([lift, "jpeg", dim]))
    ensure_model(workspace, RequestedModel.of_user(model, request, dataset))
    stored = model_named(workspace.store, "chained")
    assert stored.spec.defence == request.defence and stored.settings["defence.2.jpeg"] == "75"
    notes = " ".join(stored.behaviour.notes)
    assert "its defence lift has no gradient" in notes and "its defence dim has a gradient" in notes


def test_a_command_takes_a_chain_from_a_file_and_runs_it_again_by_name(blank):
    Path("conf/defence").mkdir(parents=True)
    Path("conf/mine.py").write_text(
        "def dim(images, factor): return images * factor\n"
        "def both(images): return (x := images * 0.9) + ((x * 7).round() / 7 - x).detach()\n"
    )
    Path("conf/defence/chained.yaml").write_text(
        "chain: [{_target_: mine.dim, factor: 0.9}, bit_depth]\nlogit_scale: 1"
    )
    Path("conf/defence/by_hand.yaml").write_text("_target_: mine.both")
    np.savez("test.npz", x=IMAGES, y=LABELS)
    torch.jit.trace(mlp(), IMAGES[:4]).save("net.pt")
    words = ("model.path=net.pt", "dataset.path=test.npz", "attack=fgsm@0.1", "--config-dir=conf", "trust=true")
    for name in ("chained", "by_hand"):
        run("evaluate", *words, f"defence={name}", f"name={name}").ok()
    run("evaluate", "-m", "name=chained,by_hand", "attack=fgsm@0.2").ok()
    rates = by_name(aggregate("attacks=[fgsm@0.1,fgsm@0.2]"), "success_rate")
    assert rates["chained"] == rates["by_hand"] and 0 < rates["chained"]["fgsm@0.1"] < rates["chained"]["fgsm@0.2"]
    assert "-with-jpeg75-bits3" in run("train", *words[:2], "trust=true", "defence.chain=[jpeg,bit_depth]").ok().out


def test_a_name_in_a_chain_means_the_users_file_of_that_name(blank):
    Path("conf/defence").mkdir(parents=True)
    Path("conf/dimming.py").write_text("def dim(images, factor): return images * factor")
    files = {
        "jpeg": "defaults: [jpeg, _self_]\nbits: ${seed}",
        "dim": "_target_: dimming.dim\nfactor: 0.9",
        "both": "chain: [dim, jpeg]",
        "noise": "chain: [both, noise]",
    }
    for name, text in files.items():
        Path(f"conf/defence/{name}.yaml").write_text(text)

    def defence(chain):
        job = Job(Configs("train", Path("conf").absolute()), {"defence.chain": chain, "seed": "4", "store": "mlruns"})
        ((spec, _),) = specs_of([job], Session())
        return spec.model.defence

    by_hand = [{"_target_": "dimming.dim", "factor": 0.9}, {"jpeg": 75, "bits": 4}, "resize"]
    assert defence("[both,resize]") == defence_from_config({"chain": by_hand}, "conf")
    for chain, phrase in {"[noise]": "noise is a link of its own chain", "[dimm]": "Did you mean dim"}.items():
        with pytest.raises(HarnessError, match=phrase):
            defence(chain)
