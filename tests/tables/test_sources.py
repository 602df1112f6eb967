"""A site's rows from a database."""

import shutil
import sqlite3
import subprocess
import tempfile
import traceback
from contextlib import closing
from glob import glob
from os import geteuid
from pathlib import Path

import pandas as pd
import pytest

from peerfuse import InputError, Site
from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.experts.site import load_site

pytest.importorskip("sqlalchemy")
BIG = 2**60 + 1
VISITS = f"(values (61, {BIG}, 'red', '2024-03-09', 1.5), (35, null, null, null, 2.5))"


def table_of(source, folder=Path()):
    return load_site("a", Site(None, train_data=source), "y", folder).table.rows.frame()


def test_a_swarm_file_s_query_gives_typed_rows(tmp_path):
    with closing(sqlite3.connect(tmp_path / "clinic.db")) as database, database:
        database.execute("create table visits (age, card, ward, seen, y)")
        database.execute(f"insert into visits select * from {VISITS}")
    query = "select * from visits where coalesce(ward, 'a:b') like '%'"
    (tmp_path / "s.toml").write_text(f'[agents.a]\ntrain_data = {{url = "sqlite:///clinic.db", query = "{query}"}}')

    table = table_of(read_settings(SwarmFile, tmp_path / "s.toml").agents["a"].site("a", False).train_data, tmp_path)
    assert table.iloc[0].tolist() == [61, BIG, "red", pd.Timestamp("2024-03-09"), 1.5]
    assert table.iloc[1].isna().tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://ann:hunter2@db/clinic",
        Path("postgresql://ann:hunter2@db/clinic"),
        {"url": "postgresql://ann:hunter2@db/clinic"},
        {"url": "ann:hunter2@db/clinic", "query": "select 1"},
        {"url": "postgresql://ann:x@hunter2@db/clinic", "query": "select 1"},
        {"url": "postgresql://ann:hunter2/clinic", "query": "select 1"},
        {"url": "nosuchbase://ann:hunter2@db/clinic", "query": "select 1"},
        {"url": "sqlite://ann:hunter2@/none.db", "query": "select 1"},
    ],
    ids=range(8),
)
def test_no_error_shows_a_password(source):
    site = Site(None, train_data=source)
    with pytest.raises(InputError, match="train_data") as caught:
        load_site("a", site)
    assert "hunter2" not in repr(site) + "".join(traceback.format_exception(caught.value))


@pytest.fixture
def postgres():
    """A server of the test's own, which listens only on a socket in its folder."""
    pytest.importorskip("psycopg")
    if not (programs := glob("/usr/lib/postgresql/*/bin")):
        pytest.skip("needs PostgreSQL")
    with tempfile.TemporaryDirectory() as folder:
        user = "postgres" if geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [f"{programs[-1]}/{program}", "-D", f"{folder}/data", *words]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text("hunter2")
        run("initdb", "--no-sync", "-U", "ann", "-A", "scram-sha-256", "--pwfile", "password")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h '' -k {folder}")
        yield f"postgresql://ann:hunter2@/postgres?host={folder}"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.mark.slow
def test_postgresql_s_types_arrive_and_its_errors_hold_no_password(postgres):
    times = "seen::date, timestamptz '2024-03-09 10:00+02' as at, interval '3 days' as stay"
    query = f"select age, card, {times}, age > 40 as old, y from {VISITS} visits (age, card, ward, seen, y)"
    assert table_of({"url": postgres, "query": query}).iloc[0].tolist() == [
        *(61, BIG, pd.Timestamp("2024-03-09"), pd.Timestamp("2024-03-09 08:00Z"), pd.Timedelta("3 days"), True, 1.5)
    ]
    with pytest.raises(InputError, match="authentication failed") as caught:
        table_of({"url": postgres.replace("hunter2", "hunter3"), "query": query})
    assert "hunter" not in str(caught.value)
