"""Each family of image classifiers that transformers builds, against its own processor and its own logits."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from harness import HarnessError
from harness.domains.image.models.hugging_face import pixel_values
from harness.domains.image.models.inputs import ImageInputs
from harness.domains.image.models.processors import MeasuredProcessor
from harness.models.network import Network
from tests.models.support import loaded

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

SIDE = 32
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = TRANSFORMER | {"image_size": SIDE, "patch_size": 8}
TEXT = {"text_config": TRANSFORMER | {"vocab_size": 10, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}}
STAGES = {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]}
ONE_HEAD_EACH = {"num_attention_heads": [1, 1, 1, 1]}
SWIN = {"image_size": SIDE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4}
MOBILE = {"image_size": SIDE, "depth_multiplier": 0.25}
CONFIGS = {
    **dict.fromkeys(["beit", "data2vec-vision", "deit", "dinov2", "dinov2_with_registers"], VIT),
    **dict.fromkeys(["ijepa", "vit", "vit_msn"], VIT),
    **dict.fromkeys(["clip", "metaclip_2", "siglip"], TEXT | {"vision_config": VIT}),
    **dict.fromkeys(["convnext", "convnextv2", "poolformer"], STAGES),
    **dict.fromkeys(["donut-swin", "swin", "swinv2"], SWIN),
    **dict.fromkeys(["mobilenet_v1", "mobilenet_v2"], MOBILE),
    **dict.fromkeys(["pvt", "pvt_v2", "segformer"], STAGES | ONE_HEAD_EACH | {"image_size": SIDE}),
    "bit": STAGES | {"embedding_size": 8, "num_groups": 1},
    "cvt": {"embed_dim": [8, 8, 8], "num_heads": [1, 1, 1], "depth": [1, 2, 3]},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "focalnet": {"image_size": SIDE, "embed_dim": 8, "depths": [1, 1]},
    "hgnet_v2": {"stage_num_blocks": [1] * 4, "stage_numb_of_layers": [1] * 4, "stage_mid_channels": [8] * 4},
    "hiera": {"image_size": [SIDE, SIDE], "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4},
    "levit": {"image_size": SIDE, "hidden_sizes": [16] * 3, "num_attention_heads": [1] * 3, "depths": [1] * 3},
    "mobilevit": {"image_size": SIDE, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
    "mobilevitv2": {"image_size": SIDE, "width_multiplier": 0.125, "n_attn_blocks": [1, 1, 1]},
    "perceiver": {
        "image_size": SIDE,
        "num_latents": 4,
        "d_latents": 16,
        "d_model": 512,
        "num_self_attends_per_block": 1,
    },
    "pp_lcnet": {"scale": 0.25},
    "regnet": STAGES | {"embedding_size": 8, "groups_width": 8},
    "resnet": STAGES | {"embedding_size": 8},
    "swiftformer": {"embed_dims": [8] * 4, "depths": [1] * 4},
    "textnet": {"hidden_sizes": [8] * 5, "stem_out_channels": 8},
}
UNMATCHED = {"imagegpt", "siglip2"}
# These need natten, a language model and timm.
NOT_BUILT = {"dinat", "shieldgemma2", "timm_wrapper"}


def photo(height, width):
    return Image.fromarray(load_sample_image("china.jpg")).resize((width, height))


def as_batch(image):
    return torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255


def processor_of(family):
    """With its defaults, except for Donut, whose pages have five megapixels."""
    Path(family).mkdir()
    Path(family, "config.json").write_text(json.dumps({"model_type": family}))
    Path(family, "preprocessor_config.json").write_text(
        json.dumps({"size": [96, 128]} if family == "donut-swin" else {})
    )
    try:
        return transformers.AutoImageProcessor.from_pretrained(family)
    except ValueError:
        # The family has no processor of its own, and its checkpoints name this one.
        return transformers.ViTImageProcessorPil()


def assert_within_rounding(ours, theirs):
    """The processor rounds to grey levels as it resizes."""
    level = (theirs.max() - theirs.min()) / 255
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().mean() < 0.6 * level and (ours - theirs).abs().max() < 4 * level


def test_every_family_is_covered():
    families = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    assert set(families) == CONFIGS.keys() | UNMATCHED | NOT_BUILT


def family_cases(quick):
    slow = pytest.mark.integration
    return [pytest.param(family, marks=() if family in quick else slow) for family in sorted(CONFIGS)]


@pytest.mark.parametrize("family", family_cases({"efficientnet", "mobilevit", "perceiver", "resnet", "vit"}))
def test_the_model_gets_the_tensor_that_its_processor_makes(family):
    processor, image = processor_of(family), photo(90, 120)
    measured = MeasuredProcessor(partial(pixel_values, processor), 3)
    network = Network(framework="torch", function=None, resize=measured.resize)
    ours = ImageInputs(network, measured.interface, torch.float32).prepare(as_batch(image))
    assert_within_rounding(ours, processor(image, return_tensors="pt")["pixel_values"])


def small_model(family, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **CONFIGS[family] | {"num_labels": 3} | settings)
    # Among a family's several classifiers, this takes the first.
    config.architectures = []
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained("model")
    return model


def without_resizing(processor):
    """A random network would blow up the rounding of a resized image."""
    for step in ("do_resize", "do_center_crop", "do_thumbnail", "do_pad"):
        setattr(processor, step, False)
    return processor


def assert_same_logits(model, processor, side=SIDE):
    image = photo(side, side)
    found = loaded(Path("model"), as_batch(image).expand(8, -1, -1, -1), [0, 1] * 4)
    with torch.no_grad():
        expected = model(processor(image, return_tensors="pt")["pixel_values"])[0]
    tolerance = 1e-3 * expected.abs().max()
    torch.testing.assert_close(found.classifier.logits(as_batch(image)), expected, rtol=0, atol=tolerance)
    assert found.behaviour.access == "gradients" and not found.behaviour.random
    return found.behaviour


@pytest.mark.parametrize("family", family_cases({"mobilevit"}))
def test_a_saved_model_gives_its_own_logits(family):
    model, processor = small_model(family), without_resizing(processor_of(family))
    processor.save_pretrained("model")
    assert_same_logits(model, processor, 64 if family == "mobilevitv2" else SIDE)


def test_a_processor_inside_a_joint_config_and_the_names_of_the_classes():
    model, processor = (
        small_model("clip", id2label={0: "cat", 1: "dog", 2: "bird"}),
        without_resizing(processor_of("clip")),
    )
    joint = {"image_processor": json.loads(processor.to_json_string()), "processor_class": "CLIPProcessor"}
    Path("model/processor_config.json").write_text(json.dumps(joint))
    assert assert_same_logits(model, processor).class_names == ("cat", "dog", "bird")
    chosen = loaded(Path("model"), as_batch(photo(32, 32)).expand(2, -1, -1, -1), [0, 1], classes=["bird", "0"])
    assert chosen.behaviour.class_names == ("bird", "cat")


def test_a_config_without_a_mean_takes_its_processors_default():
    model = small_model("vit")
    Path("model/preprocessor_config.json").write_text(json.dumps({"size": SIDE}))
    assert_same_logits(model, transformers.AutoImageProcessor.from_pretrained("model"))


@pytest.mark.parametrize("family", sorted(UNMATCHED))
def test_a_processor_that_cannot_be_matched_is_refused(family):
    processor = processor_of(family)
    if family == "imagegpt":
        processor.clusters = np.random.default_rng(0).uniform(-1, 1, (16, 3))
    with pytest.raises(HarnessError, match=r"cannot reproduce.*model\.factory"):
        MeasuredProcessor(partial(pixel_values, processor), 3)


def test_a_timm_checkpoint_gives_timms_own_logits():
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model("resnet10t", num_classes=3).eval()
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    image = photo(90, 120)
    found = loaded(Path("model"), as_batch(image).expand(2, -1, -1, -1), [0, 1])
    torch.testing.assert_close(
        found.classifier.logits(as_batch(image)), model(transform(image)[None]), atol=2e-3, rtol=0
    )
