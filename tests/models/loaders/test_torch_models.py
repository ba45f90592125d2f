"""torch models in the precision, mode and memory that they come with, against the same model in plain torch."""

import copy
import io
import json
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

from harness import HarnessError
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.minimum_norm import DDN
from harness.core.dataset import Split
from harness.domains.image.attacks.autoattack import ApgdCrossEntropy
from tests.by_hand import IMAGES, LABELS, Then, assert_matches, evaluate, fgsm, mlp, trained
from tests.models.support import adapted, loaded
from tests.support import assert_same_trials, attacked

SPLIT = Split(IMAGES.numpy(), LABELS.numpy())


@pytest.fixture(autouse=True)
def without_deprecation_warnings():
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_a_model_in_another_precision_gives_its_own_numbers(dtype):
    class Casting(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = mlp().to(dtype)

        def forward(self, images):
            return self.network(images.to(dtype))

    model, plain = Casting(), mlp().to(dtype)
    torch.jit.trace(model, IMAGES[:2]).save("casting.pt")
    torch.jit.script(plain).save("plain.pt")
    torch.export.save(torch.export.export(plain, (IMAGES[:8].to(dtype),)), "plain.pt2")
    for file in ("casting.pt", "plain.pt", "plain.pt2"):
        torch.testing.assert_close(loaded(Path(file)).classifier.logits(IMAGES[:96]), model(IMAGES[:96]).float())
    assert_matches(evaluate(plain), fgsm(model))


def test_a_quantised_module_is_a_black_box_with_its_own_predictions():
    network = nn.Sequential(torch.ao.quantization.QuantStub(), *mlp(), torch.ao.quantization.DeQuantStub()).eval()
    network.qconfig = torch.ao.quantization.get_default_qconfig(torch.backends.quantized.engine)
    observed = torch.ao.quantization.prepare(network)
    observed(IMAGES)
    model = torch.ao.quantization.convert(observed)
    outcomes = evaluate(model, attack="square", attack_settings={"queries": 20}).outcomes.sort_values("sample")
    assert outcomes["clean_prediction"].tolist() == model(IMAGES).argmax(1).tolist()
    with pytest.raises(HarnessError, match="needs gradients"):
        evaluate(model)


class EveryModeDependentLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.InstanceNorm2d(2, track_running_stats=True), nn.RReLU()
        )
        self.rows = nn.LSTM(8, 8, 2, batch_first=True, dropout=0.5)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.5, batch_first=True)
        self.head = nn.Sequential(nn.Flatten(), nn.AlphaDropout(0.5), nn.Linear(128, 10))

    def forward(self, images):
        return self.head(self.attention(self.rows(self.image(images).flatten(1, 2))[0]))


@pytest.mark.parametrize("as_file", [True, False])
def test_an_exported_model_loads_without_torchs_own_deprecation_warnings(as_file):
    program = torch.export.export(nn.Sequential(nn.Dropout(0.5), mlp()), (IMAGES[:4],))
    torch.export.save(program, "model.pt2")
    module = program.module()
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = loaded(Path("model.pt2")) if as_file else adapted(module, batch_size=4)
    assert not found.behaviour.random
    assert [str(warning.message) for warning in caught] == []


@pytest.mark.parametrize("form", ["module", "export", "trace", "script"])
def test_a_model_saved_in_training_mode_gives_its_numbers_in_inference_mode(form):
    torch.manual_seed(0)
    model = EveryModeDependentLayer()
    if form == "export":
        torch.export.save(torch.export.export(model, (IMAGES[:4],)), "model.pt2")
        found = loaded(Path("model.pt2"))
    elif form == "module":
        found = adapted(model)
    else:
        saved = torch.jit.script(model) if form == "script" else torch.jit.trace(model, IMAGES[:4], check_trace=False)
        saved.save("model.pt")
        found = loaded(Path("model.pt"))
    assert not found.behaviour.random and not found.behaviour.batch_dependent and model.training
    torch.testing.assert_close(found.classifier.logits(IMAGES), model.eval()(IMAGES), atol=1e-5, rtol=0)
    assert any("training mode" in note for note in found.behaviour.notes) == (form in ("export", "trace"))


def test_dropout_that_a_model_keeps_on_by_design_stays_on():
    class MonteCarlo(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].train()
            return self

    assert adapted(MonteCarlo(nn.Dropout(0.2), mlp())).behaviour.random


@pytest.mark.parametrize("attack", ["pgd", "deepfool"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(mode, attack):
    expected = evaluate(mlp(), attack=attack, eps=0.1, samples=20)
    with mode():
        result = evaluate(mlp(), IMAGES.clone(), attack=attack, eps=0.1, samples=20)
    assert result.outcomes.equals(expected.outcomes) and 0 < expected.robust_accuracy < expected.clean_accuracy


class Watched(nn.Module):
    """Notes its largest call, and the most rows whose activations were alive at once."""

    def __init__(self, noise=0.0, fits=1000):
        super().__init__()
        self.network, self.noise, self.fits = mlp(), noise, fits
        self.largest_call = self.rows_alive = self.most_alive = 0

    def forward(self, images):
        self.largest_call = max(self.largest_call, len(images))
        if images.requires_grad and len(images) > self.fits:
            raise torch.OutOfMemoryError("CUDA out of memory")
        watcher = self

        class Held:
            def __init__(self, tensor):
                self.tensor = tensor.detach()
                watcher.rows_alive += len(images)
                watcher.most_alive = max(watcher.most_alive, watcher.rows_alive)

            def __del__(self):
                watcher.rows_alive -= self.rows

            rows = len(images)

        with torch.autograd.graph.saved_tensors_hooks(Held, lambda held: held.tensor):
            images = (images + self.noise * torch.randn_like(images)).clamp(-9, 9)
        return self.network(images)


@pytest.mark.parametrize("batch_size", [1, 3, 12])
@pytest.mark.parametrize(
    ("attack", "noise"), [(PGD(steps=2), 0), (ApgdCrossEntropy(steps=3), 0), (DDN(steps=2), 0.1)], ids=str
)
def test_no_call_and_no_graph_exceeds_the_batch_size(attack, noise, batch_size):
    model = Watched(noise)
    classifier = adapted(model, batch_size).classifier
    attacked(classifier, attack, SPLIT, [0.1], samples=10, random=classifier.random)
    assert 0 < model.largest_call <= batch_size and 0 < model.most_alive <= batch_size


@pytest.mark.parametrize("noise", [0, 0.1])
def test_recomputing_gives_the_same_gradients(noise):
    bounded = adapted(Watched(noise), 8).classifier
    outcomes = [
        attacked(classifier, DDN(steps=5), SPLIT, [0.0], samples=10, random=bounded.random)
        for classifier in (bounded, replace(bounded, bounds_graph=False))
    ]
    assert_same_trials(*outcomes)


def test_running_out_of_memory_leads_to_smaller_batches_and_never_to_a_black_box():
    assert_matches(evaluate(Watched(fits=4)), fgsm(mlp()))
    with pytest.raises(HarnessError, match=r"memory ran out .*batch_size"):
        evaluate(Watched(fits=0))
    with pytest.raises(HarnessError, match=r"memory ran out .*batch_size"):
        evaluate(Watched(fits=16))


def test_a_models_own_error_is_reported_and_not_blamed_on_sizes():
    def misspelt(logits):
        return logits.sofmax(1)

    def fails_later(logits):
        if len(logits) > 16:
            raise KeyError("cache")
        return logits

    channels_last = nn.Sequential(Then(nn.Identity(), lambda x: x.permute(0, 3, 1, 2)), nn.Conv2d(1, 1, 1), mlp())
    for model, cause in [
        (Then(mlp(), misspelt), "no attribute 'sofmax'"),
        (Then(channels_last, misspelt), "no attribute 'sofmax'"),
        (Then(mlp(), fails_later), "KeyError: 'cache'"),
    ]:
        with pytest.raises(HarnessError, match=rf"{cause}.* \(test_torch_models\.py, line \d+\)") as raised:
            evaluate(model)
        assert "model.resize" not in str(raised.value)


def test_a_gradient_that_fails_is_named():
    model = Then(mlp(), lambda z: torch.from_numpy(z.numpy()))
    assert "requires grad" in evaluate(model, attack="single_pixel", eps=1, samples=5).notes[0]


def test_a_model_that_squeezes_its_outputs_works_one_image_at_a_time():
    classifier = adapted(Then(mlp(), torch.squeeze), 1).classifier
    torch.testing.assert_close(classifier.logits(IMAGES), mlp()(IMAGES), atol=1e-5, rtol=0)


def test_a_program_that_names_a_gpu_loads_on_the_cpu():
    """The archive of a CPU export, with its devices rewritten as an export on a GPU has them."""
    model = Then(mlp(), lambda z: z + torch.ones(10, device=z.device))
    exported = io.BytesIO()
    torch.export.save(torch.export.export(model, (IMAGES[:4],)), exported)
    cpu, gpu = (
        json.dumps(device).encode() for device in ({"type": "cpu", "index": None}, {"type": "cuda", "index": 0})
    )
    with zipfile.ZipFile(exported) as source, zipfile.ZipFile("gpu.pt2", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(cpu, gpu))
    assert Path("gpu.pt2").read_bytes().count(gpu) > 5
    torch.testing.assert_close(loaded(Path("gpu.pt2")).classifier.logits(IMAGES), model(IMAGES), atol=1e-5, rtol=0)


def test_onnx_weights_in_another_file_never_pass_through_protobuf(monkeypatch):
    """Protobuf refuses a message of over 2 GB."""
    model = nn.Sequential(mlp(), nn.Softmax(1)).eval()
    torch.onnx.export(model, (IMAGES[:4],), "whole.onnx", dynamo=False)
    Path("split").mkdir()
    onnx.save(onnx.load("whole.onnx"), "split/model.onnx", save_as_external_data=True, location="weights.bin")
    runtime, sizes = pytest.importorskip("onnxruntime"), []
    start = runtime.InferenceSession
    monkeypatch.setattr(runtime, "InferenceSession", lambda *given: sizes.append(len(given[0])) or start(*given))
    torch.testing.assert_close(loaded(Path("split/model.onnx")).classifier.logits(IMAGES), mlp()(IMAGES))
    assert 0 < max(sizes) < Path("split/weights.bin").stat().st_size


def test_four_and_more_bands_reach_the_model():
    torch.manual_seed(0)
    for bands in (2, 4, 13):
        images = torch.zeros(100, bands, 16, 16)
        images[:, -1:] = IMAGES.repeat_interleave(2, 2).repeat_interleave(2, 3)
        model = trained(nn.Sequential(nn.Conv2d(bands, 1, 2, 2), *copy.deepcopy(mlp())), images, LABELS, 20)
        result = evaluate(model, images, eps=0.03, data_settings={"layout": "nchw"})
        assert_matches(result, fgsm(model, images, eps=0.03))


def test_a_dropped_alpha_channel_is_named():
    images = torch.cat([IMAGES.expand(-1, 3, -1, -1), torch.ones_like(IMAGES)], 1)
    model = nn.Sequential(nn.Conv2d(3, 1, 1, bias=False), mlp())
    nn.init.constant_(model[0].weight, 1 / 3)
    result = evaluate(model, images)
    assert_matches(result, fgsm(model, images[:, :3]))
    assert any("alpha" in note and 'data_settings={"channels": 4}' in note for note in result.notes)
