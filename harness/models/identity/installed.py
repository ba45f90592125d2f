"""Installed packages, whose code is known by its name and its release."""

import re
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions, packages_distributions
from pathlib import Path

from harness.core.hashing import digest, file_digest

# The standard library, installed packages and the harness. Code anywhere else is the user's.
LIBRARY_FOLDERS = (
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    Path(__file__).parents[2],
)
# These hold operators and containers, and no model's own code. Results outlast their upgrades, as those of a model
# in a file do. Where the names of a package and of its distribution differ, both are listed.
FRAMEWORKS = frozenset(
    (
        *("harness", "numpy", "scipy", "pandas", "pyarrow", "joblib", "pydantic", "pydantic_core", "typing_extensions"),
        *("torch", "keras", "tf_keras", "tensorflow", "jax", "jaxlib", "pytensor", "onnxruntime", "foolbox", "eagerpy"),
        *("sklearn", "scikit_learn", "xgboost", "lightgbm"),
    )
)
# Large, and published under versions that never change. What they require holds no part of their models.
MODEL_ZOOS = ("transformers", "timm")


def is_library_file(file: str) -> bool:
    path = Path(file)
    in_a_library = any(path.is_relative_to(folder) for folder in LIBRARY_FOLDERS)
    return in_a_library or "site-packages" in path.parts or "dist-packages" in path.parts


def packages_hash(modules: Iterable[str]) -> str | None:
    """Hash the installed packages among these modules: their versions, their Python files, and the versions of what
    they require. None if there are only frameworks. Nothing is imported.
    """
    packages = {module.partition(".")[0] for module in modules} - FRAMEWORKS - sys.stdlib_module_names
    found = {package: release for package in sorted(packages) if (release := _release_of(package))}
    return digest(found)[:16] if found else None


def package_holding(file: Path) -> str:
    """The name of the installed package that the file is a part of. Empty for any other file."""
    roots = [root for root in map(Path, sys.path) if is_library_file(str(root)) and file.is_relative_to(root)]
    return file.relative_to(max(roots)).parts[0].removesuffix(".py") if roots else ""


def _release_of(package: str) -> list[object]:
    spec = PathFinder.find_spec(package) if package else None
    places = list(spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    paths = [Path(place) for place in places if is_library_file(place)]
    if not paths:
        return []
    if package in MODEL_ZOOS:
        return [_versions([package])]
    # A package of one's own is often built again under the same version.
    files = [file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.py")))]
    return [_versions(_distributions_of(package, tuple(sys.path))), [file_digest(file) for file in files]]


@cache
def _distributions_of(package: str, search_path: tuple[str, ...]) -> list[str]:
    """Find a package's distributions. That reads the list of files of everything on `search_path`, hence the cache."""
    return packages_distributions().get(package, [])


def _versions(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the versions of these distributions, and of all that they require."""
    versions: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        name = re.sub(r"[-.]", "_", waiting.pop().lower())
        found = None if name in versions or name in FRAMEWORKS else next(iter(distributions(name=name)), None)
        if found:
            versions[name] = found.version
            required = () if name in MODEL_ZOOS else found.requires or ()
            waiting += [re.split(r"[^\w.-]", line)[0] for line in required if "extra ==" not in line]
    return sorted(versions.items())
