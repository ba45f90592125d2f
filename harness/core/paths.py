"""Folders that the harness reads or keeps for itself."""

from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def cache_folder() -> Path:
    return user_cache_path("harness")
