"""Databases of an older or newer MLflow, and empty ones."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command
from mlflow.store.db.utils import InitialBase, _get_alembic_config

from harness.store import open_store
from harness.store.location import locate
from harness.store.schema import Schema, mismatch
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


def test_an_upgrade_that_fails_halfway_is_undone(older):
    # A migration of MLflow 3 creates this table, after it has made others.
    execute("CREATE TABLE logged_model_tags (taken)")
    before = dump("mlruns/mlflow.db")
    run("upgrade").refused("did not finish", "already exists", "is as it was")
    assert dump("mlruns/mlflow.db") == before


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
