"""Making the SQLite file of a new store."""

import sqlite3
from contextlib import closing

import sqlalchemy

from harness.store.location import sqlite_uri
from harness.store.mlflow.database import create_database, drafting


def schema(database):
    """SQLAlchemy lists a table's constraints in any order."""
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        statements = connection.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
        revision = connection.execute("SELECT * FROM alembic_version").fetchall()
    return revision, {name: sorted(line.strip(" \t,") for line in sql.splitlines()) for name, sql in statements}


def durability(database):
    with sqlalchemy.create_engine(sqlite_uri(database), poolclass=sqlalchemy.NullPool).connect() as connection:
        return [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("synchronous", "journal_mode")]


def test_a_new_database_has_the_schema_that_mlflow_makes_alone(blank_database, tmp_path):
    create_database(tmp_path / "mlflow.db")
    assert schema(tmp_path / "mlflow.db") == schema(blank_database / "mlflow.db")


def test_only_the_draft_is_written_without_waiting_for_the_disk(tmp_path):
    database, theirs = tmp_path / "runs (1) é" / "mlflow.db", tmp_path / "theirs.db"
    database.parent.mkdir()
    usual = durability(theirs)
    with drafting(database) as draft:
        assert durability(draft) == [0, "memory"] != usual
        assert durability(theirs) == usual
    assert durability(database) == usual
