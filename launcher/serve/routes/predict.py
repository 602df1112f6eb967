"""POST /predict, in JSON and in CSV."""

import asyncio
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, WithJsonSchema, model_validator
from starlette.requests import Request
from starlette.responses import Response

from peerfuse.errors import InputError
from peerfuse.launcher.serve.gateway import Gateway, aside_if_heavy, collect_remarks
from peerfuse.launcher.serve.guards import Limits, Refusal
from peerfuse.launcher.serve.messages import PREDICTION_ERRORS, Endpoint, check, json_response, parse
from peerfuse.launcher.serve.service import Answer, Label, Options, Signature
from peerfuse.tables.column import EXACT, Column
from peerfuse.tables.files.grid import HEAD_ROWS, MAX_COLUMNS
from peerfuse.tables.files.read import Table, parse_table
from peerfuse.tables.files.write import csv_bytes
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows, columns_of_records
from peerfuse.tables.types import INTEGER

GAP = type(None)
LARGEST_INTEGER = 10**300  # that a float can stand for


def rows_of_json(rows: list[Any], gateway: Gateway) -> Rows:
    """From objects, in which a key that only other rows have is a gap; or from texts, or from arrays."""
    limits, kinds = gateway.limits, set(map(type, rows))
    limits.check_table(len(rows))
    if kinds == {dict}:
        limits.check_table(len(rows), _checked_width(len(set().union(*rows))))
        return rows_of_columns(columns_of_records(rows), gateway.outlook.signature)
    if kinds == {str}:
        return Rows.of(rows)
    if kinds == {list}:
        return _rows_of_arrays(rows)
    raise InputError('`rows` must be all objects, such as {"age": 61}, or all arrays, or all texts')


def rows_of_columns(
    columns: Mapping[str, Sequence[Any]], signature: Signature | None = None, named: bool = True
) -> Rows:
    """An empty string is a gap, as in a file, but in a column of free text."""
    _checked_width(len(columns))
    texts: Collection[str] = ()
    if signature and signature.free_texts:
        is_the_one_text = len(columns) == 1 and not signature.columns
        texts = columns if is_the_one_text else match_names(signature.free_texts, list(columns)).values()
    return Rows.of_columns({name: _column(name, values, name in texts) for name, values in columns.items()}, named)


def _checked_width(columns: int) -> int:
    if not 0 < columns <= MAX_COLUMNS:
        raise InputError(f"the rows have {columns:,} columns; give from 1 to {MAX_COLUMNS:,}")
    return columns


def _rows_of_arrays(rows: list[list[Any]]) -> Rows:
    try:
        if rows[0] and isinstance(rows[0][0], list):
            return Rows.of(np.array(rows, np.float64))
        _checked_width(len(rows[0]))
        columns = {str(place): values for place, values in enumerate(zip(*rows, strict=True))}
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError):
        raise InputError("the rows' arrays must all have one shape, and nested ones must hold numbers") from None
    return rows_of_columns(columns, named=False)


def _column(name: str, values: Sequence[Any], is_text: bool) -> Column:
    kinds = set(map(type, values)) - {GAP}
    if kinds <= {float}:
        return Column(np.array(values, np.float64))
    if not kinds <= {float, int, bool, str}:
        raise InputError(f"the column {name!r} holds an array or an object; a cell is a number, text, boolean or null")

    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if largest > LARGEST_INTEGER:
        raise InputError(f"the column {name!r} holds a number that is too large")
    if kinds <= {float, int} and largest < EXACT:
        return Column(np.array(values, np.float64), type=INTEGER if kinds == {int} else None)

    cells = np.array([None if value == "" and not is_text else value for value in values], dtype=object)
    if kinds == {str} and (is_text or any(cells)):
        return Column.of_words(cells)
    return Column.of(pd.Series(cells, dtype=object))


CSV_TYPES = ("text/csv", "application/csv", "text/tab-separated-values")
CSV_COLUMNS = 1000  # each takes milliseconds to read, however few the rows
MOST_KEYS = 10_000
CELL = {"type": ["number", "string", "boolean", "null"]}
ROW = {"anyOf": [{"type": "object", "additionalProperties": CELL}, {"type": "array"}, {"type": "string"}]}


class PredictRequest(Options):
    rows: list[Annotated[Any, WithJsonSchema(ROW)]] = Field(
        min_length=1, description="All objects, by column; or all arrays; or all texts. A gap is null."
    )

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, body: Any) -> Any:
        """pydantic would make an error of each unknown key, and a body can hold a million."""
        if isinstance(body, dict) and len(body) > MOST_KEYS:
            raise ValueError(f"it has {len(body):,} keys; put the rows in a list under `rows`")
        return body


class PredictQuery(Options):
    keep: list[str] = Field(default_factory=list, description="Columns of a CSV body to copy to the answer.")
    details: bool = Field(False, description="Add the column `unfamiliar` to a CSV answer. JSON always has it.")


class PredictResponse(BaseModel):
    rows: list[dict[str, Label]] = Field(description="For each row asked, the columns that `peerfuse predict` writes.")
    rule: str | None
    contributors: list[str]
    missing: dict[str, str] = Field(description="The sites that voted on no row, and why.")
    job: str | None = Field(None, description="The id under which the sites log it.")
    models: dict[str, dict[str, str | None]] | None = Field(None, description="Each voter's fingerprint and version.")
    jobs: list[dict[str, Any]] | None = Field(None, description="The same for each batch, if there were several.")
    unfamiliar: list[bool] | None = Field(None, description="For each row, whether it is far outside the sites' data.")
    warnings: list[str] = Field(default_factory=list)


async def predict(gateway: Gateway, request: Request) -> Response:
    """One fused prediction for each row. CSV in gives CSV out."""
    is_csv = request.headers.get("content-type", "").lower().startswith(CSV_TYPES)
    async with gateway.admitted(request) as body:
        return await (_predict_csv if is_csv else _predict_json)(gateway, _query(request), body)


ENDPOINTS = [
    Endpoint("POST", "/predict", predict, PredictRequest, PredictResponse, PredictQuery, "text/csv", PREDICTION_ERRORS)
]


def _query(request: Request) -> PredictQuery | None:
    if not request.scope["query_string"]:
        return None
    return check(PredictQuery, {**request.query_params, "keep": request.query_params.getlist("keep")})


async def _predict_json(gateway: Gateway, query: PredictQuery | None, body: bytes) -> Response:
    remarks = collect_remarks()
    rows, options = await aside_if_heavy(body, _read_json, body, query, gateway)
    answer = await gateway.predict(rows, options)
    return await aside_if_heavy(body, _write_json, answer, remarks)


def _read_json(body: bytes, query: PredictQuery | None, gateway: Gateway) -> tuple[Rows, Options]:
    asked = parse(PredictRequest, body, hint="; for CSV, send `Content-Type: text/csv`")
    if query:
        if query.keep:
            raise InputError("`keep` is for CSV; in JSON, the answers come in the order of the rows")
        given = query.model_dump(exclude_unset=True, exclude={"keep", "details"})
        if twice := given.keys() & asked.model_fields_set:
            raise InputError(f"`{min(twice)}` is in both the body and the query string; give it once")
        asked = asked.model_copy(update=given)
    return rows_of_json(asked.rows, gateway), asked


def _write_json(answer: Answer, remarks: list[str]) -> Response:
    columns = [column.tolist() for column in answer.columns.values()]
    rows = [dict(zip(answer.columns, row, strict=True)) for row in zip(*columns, strict=True)]
    content = {"rows": rows, "rule": answer.rule, "contributors": answer.contributors, "missing": answer.missing}
    if answer.unfamiliar is not None:
        content |= answer.provenance | {"unfamiliar": answer.unfamiliar.tolist()}
    return json_response(content | {"warnings": remarks} if remarks else content)


async def _predict_csv(gateway: Gateway, query: PredictQuery | None, body: bytes) -> Response:
    remarks, query = collect_remarks(), query or check(PredictQuery, {})
    table = await asyncio.to_thread(_read_csv, body, query.keep, gateway.limits)
    answer = await gateway.predict(table, query)
    if query.details and answer.unfamiliar is not None:
        answer = replace(answer, columns=answer.columns | {"unfamiliar": answer.unfamiliar})
    return await asyncio.to_thread(_write_csv, table, answer, remarks)


def _read_csv(body: bytes, keep: list[str], limits: Limits) -> Table:
    _check_size(body, limits)
    table = parse_table(body, "the body")
    limits.check_table(*table.frame.shape)
    return replace(table, spare=tuple(dict.fromkeys(map(table.column, keep))))


def _check_size(body: bytes, limits: Limits) -> None:
    """Roughly, before the slow work of reading it. Titles and the header may account for some of the lines."""
    unquoted = b"".join(body.split(b'"')[::2])
    lines = list(filter(bytes.strip, unquoted.splitlines()))
    columns = 1 + max((line.count(mark) for line in lines[:HEAD_ROWS] for mark in b",;\t|"), default=0)
    if columns > CSV_COLUMNS:
        raise Refusal(413, f"the body has over the limit of {CSV_COLUMNS:,} columns for CSV; send JSON or a tensor")
    limits.check_table(len(lines) - HEAD_ROWS, columns)


def _write_csv(table: Table, answer: Answer, remarks: list[str]) -> Response:
    """What JSON has beside the rows goes in headers, as JSON."""
    taken = {name: f"input_{name}" for name in table.spare if name in answer.columns}
    kept = table.cells[list(table.spare)].rename(columns=taken)
    content = csv_bytes(pd.concat([kept, pd.DataFrame(answer.columns)], axis=1))

    beside = {
        "Rule": answer.rule,
        "Contributors": answer.contributors,
        "Missing": [*answer.missing],
        "Job": answer.provenance.get("job"),
        "Models": answer.provenance.get("models"),
        "Warnings": remarks,
    }
    headers = {f"Peerfuse-{name}": json.dumps(value) for name, value in beside.items() if value}
    return Response(content, headers=headers, media_type="text/csv")
