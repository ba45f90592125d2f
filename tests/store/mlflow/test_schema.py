"""Databases of an older or newer MLflow, and empty ones."""

import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command
from mlflow.store.db.utils import InitialBase, _get_alembic_config

from harness.store import open_store
from harness.store.location import locate
from harness.store.mlflow.schema import Schema, mismatch
from tests.core.test_writing import files_limited_to
from tests.planted import plant_model
from tests.support import client_of, fingerprint, run

READERS = (["list"], ["ui"], ["aggregate", "save=false"], ["copy", "source=mlruns", "target=other"])
# The last revision of MLflow 2.22.
MLFLOW_2 = "0584bdc529eb"


def execute(statement, database="mlruns/mlflow.db"):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def dump(database):
    with closing(sqlite3.connect(database)) as connection:
        return list(connection.iterdump())


@pytest.fixture
def older(built_once):
    def create(folder):
        uri = f"sqlite:///{folder}/mlflow.db"
        InitialBase.metadata.create_all(sqlalchemy.create_engine(uri))
        command.upgrade(_get_alembic_config(uri), MLFLOW_2)
        values = "(1, 'theirs', 's3://bucket', 'active', 0, 0)"
        execute(f"INSERT INTO experiments VALUES {values}", folder / "mlflow.db")

    shutil.copytree(built_once("older", create), "mlruns")
    return dump("mlruns/mlflow.db")


def test_an_older_store_is_left_alone_until_the_advice_upgrades_it(older):
    before = fingerprint(".")
    for words in (["train"], *READERS):
        refusal = run(*words).refused("older MLflow", "harness upgrade store=")
    assert fingerprint(".") == before
    (upgraded,) = refusal.follow_advice()
    (backup,) = Path("mlruns").glob("*.backup")
    assert backup.name in upgraded.out and dump(backup) == older
    plant_model(open_store(), "m")
    assert client_of("mlruns").get_experiment("1").name == "theirs" and "m " in run("list").ok().out
    assert "up to date" in run("upgrade").ok().out and list(Path("mlruns").glob("*.backup")) == [backup]


def test_an_upgrade_that_fails_halfway_changes_nothing(older):
    # A migration of MLflow 3 creates this table, after it has made others.
    execute("CREATE TABLE logged_model_tags (taken)")
    before = dump("mlruns/mlflow.db")
    run("upgrade").refused("did not finish", "already exists", "is as it was")
    assert dump("mlruns/mlflow.db") == before and not list(Path("mlruns").glob("*.backup"))


@contextmanager
def midway(action):
    """Call `action` between two statements of a migration, after others have made their tables."""

    def watch(connection, cursor, statement, *_):
        if "CREATE TABLE logged_model_tags" in statement:
            action()

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", watch)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", watch)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_an_upgrade_with_its_code_and_changes_nothing(older, number, code):
    def interrupt():
        raise KeyboardInterrupt(number)

    with midway(interrupt):
        assert run("upgrade").code == code
    assert dump("mlruns/mlflow.db") == older
    assert {path.name for path in Path("mlruns").iterdir()} <= {"mlflow.db", "mlflow.db.lock"}


def test_what_a_killed_upgrade_leaves_is_upgraded_by_the_same_command(older):
    with midway(lambda: shutil.copytree("mlruns", "killed")):
        run("upgrade").ok()
    assert dump("killed/mlflow.db") == older and list(Path("killed").glob(".*"))
    run("upgrade", "store=killed").ok()
    assert client_of("killed").get_experiment("1").name == "theirs" and not list(Path("killed").glob(".*"))


def test_an_upgrade_on_a_full_disk_changes_nothing(older):
    with files_limited_to(Path("mlruns/mlflow.db").stat().st_size + 20_000):
        run("upgrade").refused("is as it was", "room")
    assert dump("mlruns/mlflow.db") == older


def test_an_upgrade_keeps_the_permissions_and_loses_no_write_of_another_program(older):
    def write():
        with closing(sqlite3.connect("mlruns/mlflow.db", timeout=0)) as other:
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                other.execute("UPDATE experiments SET name = 'lost'")
            refused.append(True)

    refused = []
    Path("mlruns/mlflow.db").chmod(0o660)
    execute("PRAGMA journal_mode = WAL")
    with closing(sqlite3.connect("mlruns/mlflow.db", isolation_level=None)) as logging_ahead:
        logging_ahead.execute("UPDATE experiments SET name = 'renamed'")
        run("upgrade").refused("no other program")
    with midway(write):
        run("upgrade").ok()
    assert refused and client_of("mlruns").get_experiment("1").name == "renamed"
    assert Path("mlruns/mlflow.db").stat().st_mode & 0o777 == 0o660


def test_a_newer_store_asks_for_a_newer_mlflow(blank):
    execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    before = fingerprint(".")
    for words in (["train"], ["upgrade"], *READERS):
        run(*words).refused("newer MLflow", "-m pip install --upgrade mlflow")
    assert fingerprint(".") == before


def test_only_a_write_creates_tables_and_it_keeps_those_that_are_there():
    Path("mlruns").mkdir()
    execute("CREATE TABLE notes AS SELECT 'keep'")
    before = fingerprint(".")
    for words in (["upgrade"], *READERS):
        run(*words).refused("There is no store")
    assert fingerprint(".") == before
    plant_model(open_store(), "m")
    assert execute("SELECT * FROM notes") == [("keep",)] and len(open_store().runs("model")) == 1


@pytest.mark.parametrize(
    ("scheme", "backup"),
    [
        ("postgresql+psycopg2", "pg_dump --file=mlflow-backup.sql postgresql://me@db:12/runs &&"),
        ("mysql+pymysql", "mysqldump --host=db --port=12 --user=me --password --result-file=mlflow-backup.sql runs &&"),
        ("mssql+pyodbc", "sqlcmd -b -S db,12 -U me -Q 'BACKUP DATABASE [runs]"),
    ],
)
def test_a_database_server_gets_its_own_commands_without_secrets(scheme, backup):
    advice = str(mismatch(locate(f"{scheme}://me:s3cret@db:12/runs?token=s3cret"), Schema.OLDER))
    assert backup in advice and f"mlflow db upgrade '{scheme}://me:SECRET@db:12/runs?token=SECRET'" in advice
    assert "s3cret" not in advice
