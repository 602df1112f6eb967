"""Where a site's rows come from: a file, a database, or an object in memory."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from peerfuse.errors import InputError, one_line
from peerfuse.tables.files.read import read_table
from peerfuse.tables.rows import Rows

QUERY_FORM = '{url = "postgresql://host/database", query = "select * from visits"}'
URL = re.compile(r"[\w+]{2,}:/")  # with one slash, as a Path spells it; a drive has one letter


def read_source(data: Any, key: str, folder: Path) -> Rows:
    """`key` is the setting that gave it."""
    if isinstance(data, Mapping) and isinstance(data.get("url"), str):
        if data.keys() != {"url", "query"}:
            raise InputError(f"{key} from a database is written {QUERY_FORM}")
        return Rows.of(_run_query(data["url"], data["query"], key, folder))
    if not isinstance(data, str | Path):
        return Rows.of(data)
    if URL.match(str(data)):
        raise InputError(f"{key} is an address, not a file; for a database, write {QUERY_FORM}")
    return Rows.of(read_table(folder / data))


def _run_query(address: str, query: str, key: str, folder: Path) -> pd.DataFrame:
    """No error shows the URL's password, or keeps as its cause one that might."""
    try:
        import sqlalchemy
    except ImportError:
        raise InputError(f"{key} from a database needs the extra `sql`: pip install 'peerfuse[sql]'") from None
    try:
        url = sqlalchemy.make_url(address)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database}":
        raise InputError(f"the url of {key} can't be read; write {QUERY_FORM}, with any password percent-encoded")

    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")  # the driver that the extra brings
    if url.get_backend_name() == "sqlite":
        if not (path := folder / (url.database or "")).is_file():
            raise InputError(f"the database of {key}, {path}, doesn't exist; check the path")
        url = url.set(database=str(path))

    try:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            result = connection.execution_options(no_parameters=True).exec_driver_sql(query)
            frame = pd.DataFrame(list(result), columns=list(result.keys()), dtype=object)
    except ImportError as error:
        raise InputError(f"{key} needs the database driver {error.name}; install it") from None
    except Exception as error:  # each driver has errors of its own
        problem = one_line(getattr(error, "orig", None) or error)
        for secret in filter(None, [url.password, *url.normalized_query.get("password", ())]):
            problem = problem.replace(secret, "***").replace(quote(secret, safe=""), "***")
        raise InputError(f"the query of {key} failed ({problem}); check its url and its query") from None
    if frame.empty:
        raise InputError(f"the query of {key} gives no rows")
    return pd.DataFrame({place: _typed(frame.iloc[:, place]) for place in range(frame.shape[1])}).set_axis(
        frame.columns, axis=1
    )


def _typed(cells: pd.Series) -> pd.Series:
    """Integers stay objects, since pandas would make floats of them if there is a gap among them."""
    if pd.api.types.infer_dtype(cells) == "datetime":
        return pd.to_datetime(cells, utc=cells.dropna().iloc[0].tzinfo is not None)
    return pd.to_timedelta(cells) if pd.api.types.infer_dtype(cells) == "timedelta" else cells
