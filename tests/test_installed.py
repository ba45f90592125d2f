import os

import pytest

from tests.support import ROOT, SMALL, run_process


@pytest.mark.integration
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_harness_works_outside_the_checkout(source, tmp_path, blank):
    if source == "wheel":
        run_process("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT).ok()
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    run_process("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-t", site, package).ok()

    environment = {**os.environ, "PYTHONPATH": str(site)}
    where = run_process("-c", "from harness.core.paths import CONF; print(CONF)", env=environment)
    assert where.ok().out.strip() == str(site / "harness" / "conf")
    run_process(site / "bin" / "harness", "evaluate", "-m", "attack=fgsm", *SMALL, "seed=0,1", env=environment).ok()
    assert (
        "2 models on mnist_5k"
        in run_process(site / "bin" / "harness", "aggregate", "out=r.html", env=environment).ok().out
    )
