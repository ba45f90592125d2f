"""Hydra's and OmegaConf's errors, as short messages with a fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import (
    GrammarParseError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from harness.core.errors import HarnessError, first_line, suggest
from harness.store.location import without_credentials

# The extra that installs each of Hydra's plugins.
EXTRAS = {"joblib": "sweeps", "submitit_local": "sweeps", "submitit_slurm": "sweeps", "optuna": "optuna"}


@contextmanager
def hydra_errors_explained() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise HarnessError(f"{error.full_key} needs a value. Add {error.full_key}=...; see --help.") from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise HarnessError(
            f"A config file is not valid YAML in UTF-8 ({' '.join(str(error).split())[:300]}). Fix it."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        raise HarnessError(_missing_plugin(error) or _unknown_key(error) or _other(error)) from error


def _missing_plugin(error: Exception) -> str | None:
    if not isinstance(error, MissingConfigException) or not str(error.missing_cfg_file).startswith("hydra/"):
        return None
    group, _, name = str(error.missing_cfg_file).rpartition("/")
    if name in EXTRAS:
        command = f"pip install '.[{EXTRAS[name]}]'"
        return f"{group}={name} is not installed. In the harness's folder, install its extra: {command}"
    return f"There is no {group} {name}. {suggest(name, error.options or ())}"


def _unknown_key(error: Exception) -> str | None:
    """Hydra would advise a +, which adds a key that nothing reads."""
    match = re.search(r"(?:Could not override '|full_key: )(hydra\.[\w.]+)", str(error))
    if not match or not re.search(r"Could not override|not in", str(error)):
        return None
    if match[1].startswith("hydra.launcher.") and "Could not override" not in str(error):
        return (
            f"A preset or launcher file sets {match[1]}, which this hydra/launcher lacks. Correct it there. To switch "
            "launchers, move a preset's settings for one into a file hydra/launcher/NAME.yaml of your --config-dir."
        )
    if match[1].startswith("hydra.launcher."):
        return f"There is no setting {match[1]} for this hydra/launcher. Add --cfg hydra to see its settings."
    return f"There is no setting {match[1]}. Add --cfg hydra to see Hydra's settings."


def _other(error: Exception) -> str:
    interpolates = isinstance(error, InterpolationResolutionError | GrammarParseError)
    cause = without_credentials(first_line(error) if interpolates else " ".join(str(error).split()))[:300]
    fix = "Write \\${ for a literal ${." if interpolates else "Fix that setting or file."
    return f"The settings cannot be composed ({cause}). {fix}"
