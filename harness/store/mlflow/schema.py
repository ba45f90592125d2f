"""Whether a database has the tables of the installed MLflow. Its client would create or migrate them unasked."""

import shlex
import sys
from enum import Enum, auto
from functools import cache
from pathlib import Path

import mlflow
import sqlalchemy
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from harness.core.errors import HarnessError
from harness.core.fields import text_argument
from harness.store.location import DATABASE, Location

# The options of a database's URI that hold no secret.
PLAIN_OPTIONS = ("host", "port", "user", "sslmode", "charset", "driver", "unix_socket")


class Schema(Enum):
    NONE = auto()
    CURRENT = auto()
    OLDER = auto()
    NEWER = auto()


def schema_of(location: Location) -> Schema:
    """Tell the schema of a folder or of a database's URI. This only reads."""
    if not location.exists:
        return Schema.NONE
    with sqlalchemy.create_engine(location.uri, poolclass=sqlalchemy.NullPool).connect() as connection:
        tables = set(sqlalchemy.inspect(connection).get_table_names())
        revision = MigrationContext.configure(connection).get_current_revision()
    if not {"experiments", "runs"} <= tables:
        if revision:
            raise HarnessError(f"The database of {location} belongs to another program than MLflow. Set another store.")
        return Schema.NONE
    if revision == migrations().get_current_head():
        return Schema.CURRENT
    known = {script.revision for script in migrations().walk_revisions()}
    return Schema.OLDER if revision is None or revision in known else Schema.NEWER


@cache
def migrations() -> ScriptDirectory:
    """MLflow has no public call that names the revisions of its schema."""
    return ScriptDirectory(Path(mlflow.__file__).parent / "store" / "db_migrations")


def mismatch(location: Location, schema: Schema) -> HarnessError:
    """The error for an older or newer schema, with the commands that mend it."""
    installed = f"MLflow than the installed {mlflow.__version__}"
    if schema is Schema.NEWER:
        command = shlex.join([sys.executable, "-m", "pip", "install", "--upgrade", "mlflow"])
        return HarnessError(f"The store {location} is from a newer {installed}. Install that:\n  {command}")
    if location.database:
        store = str(location) if location.database.name == DATABASE else location.uri
        commands = shlex.join(["harness", "upgrade", f"store={text_argument(store)}"])
    else:
        commands = _commands_for_database_server(sqlalchemy.make_url(location.uri))
    return HarnessError(
        f"The store {location} is from an older {installed}. Once upgraded, it no longer opens in the older one. "
        f"To back it up and upgrade it, run:\n  {commands}"
    )


def _commands_for_database_server(url: sqlalchemy.URL) -> str:
    plain = {key: value for key, value in url.query.items() if key in PLAIN_OPTIONS}
    hidden = url.set(query={key: plain.get(key, "SECRET") for key in url.query})
    if url.password:
        hidden = hidden.set(password="SECRET")
    upgrade = ["mlflow", "db", "upgrade", hidden.render_as_string(hide_password=False)]
    commands = f"{shlex.join(_backup_command(url.set(query=plain)))} &&\n  {shlex.join(upgrade)}"
    return commands if hidden == url else f"{commands}\nFor SECRET, put what your URI has there."


def _backup_command(url: sqlalchemy.URL) -> list[str]:
    """Each of these programs asks for the password."""
    backend, name = url.get_backend_name(), url.database or ""
    if backend == "postgresql":
        address = sqlalchemy.URL.create(backend, url.username, None, url.host, url.port, name, url.query)
        return ["pg_dump", "--file=mlflow-backup.sql", str(address)]
    if backend == "mysql":
        options = {"host": url.host, "port": url.port, "user": url.username}
        given = [f"--{key}={value}" for key, value in options.items() if value]
        return ["mysqldump", *given, "--password", "--result-file=mlflow-backup.sql", name]
    server = f"{url.host},{url.port}" if url.port else str(url.host)
    user = ["-U", url.username] if url.username else []
    return ["sqlcmd", "-b", "-S", server, *user, "-Q", f"BACKUP DATABASE [{name}] TO DISK = 'mlflow-backup.bak'"]
