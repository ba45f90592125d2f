"""Which version of an attack a comparison uses, where the store holds several."""

from pathlib import Path

from harness.attacks.versions import present_version
from harness.core.errors import HarnessError
from harness.core.user_code import code_hash, source_files
from harness.store.attacks import AttackRecord


def is_present(attack: AttackRecord) -> bool | None:
    """Whether running the attack now would give this version. None if its code cannot be found."""
    if attack.from_python:
        return None
    version = present_version("own" if attack.is_own else attack.kind, attack.settings)
    if version is None:
        return None
    if not f"{attack.version}+".startswith(f"{version}+"):
        return False
    if not attack.is_own:
        return True
    code = _own_code_hash(attack)
    return None if code is None else attack.version == f"{version}+{code}"


def _own_code_hash(attack: AttackRecord) -> str | None:
    """From the folder that the run names. Its files are read, and none of them is run."""
    if attack.config_dir is None:
        return None
    import yaml

    folder = Path(attack.config_dir)
    try:
        target = yaml.safe_load((folder / "attack" / f"{attack.label}.yaml").read_bytes())["_target_"]
        module, _, member = target.rpartition(".")
        files = source_files(folder, module) or source_files(Path.cwd(), module)
        return code_hash(member, files) if files else None
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError, HarnessError):
        return None
