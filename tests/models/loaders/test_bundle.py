"""Which files make up a user's model."""

from pathlib import Path

from harness.models.loaders.bundle import factory_model


def test_a_factory_brings_the_modules_it_imports_and_no_others():
    sources = {
        "models/net.py": "import torch, helper\nfrom . import layers\nfrom ..nothing import *\n",
        "models/layers.py": "from tools.deep.act import relu",
        "tools/__init__.py": "",
        "tools/deep/act.py": "import models.net",
        "helper.py": "",
    }
    for name, content in (sources | {"train.py": "import helper"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    assert set(factory_model("models.net:Net", None).files) == {f"code/{name}" for name in sources}
