"""`harness upgrade`: back up a store's database, and bring it up to the installed MLflow."""

from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.console import show
from harness.core.fields import Settings
from harness.store import open_store


class UpgradeConfig(Settings):
    store: str | None


def run(sweep: list[Job]) -> None:
    location = open_store(single(sweep).settings(UpgradeConfig).store).location
    # This imports MLflow, which opening the store has done under the harness's settings.
    from harness.store.upgrading import upgrade

    if backup := upgrade(location):
        show(f"Upgraded {location}. Its database as it was is in {backup}.")
    else:
        show(f"{location} is up to date.")
