"""POST /predict, in JSON and in CSV."""

import asyncio
import json
from dataclasses import replace
from typing import Annotated, Any

import pandas as pd
from pydantic import BaseModel, Field, WithJsonSchema
from starlette.requests import Request
from starlette.responses import Response

from peerfuse.errors import InputError
from peerfuse.launcher.serve.cells import rows_of_json
from peerfuse.launcher.serve.gateway import Gateway, aside_if_heavy
from peerfuse.launcher.serve.limits import Limits, Refusal
from peerfuse.launcher.serve.messages import PREDICTION_ERRORS, Endpoint, check, json_response, parse
from peerfuse.launcher.serve.remarks import collect_remarks
from peerfuse.launcher.serve.service import Answer, Label, Options
from peerfuse.tables.grid import HEAD_ROWS
from peerfuse.tables.reading import Table, parse_table
from peerfuse.tables.rows import Rows
from peerfuse.tables.writing import csv_bytes

CSV_TYPES = ("text/csv", "application/csv", "text/tab-separated-values")
CSV_COLUMNS = 1000  # each takes milliseconds to read, however few the rows
CELL = {"type": ["number", "string", "boolean", "null"]}
ROW = {"anyOf": [{"type": "object", "additionalProperties": CELL}, {"type": "array"}, {"type": "string"}]}


class PredictRequest(Options):
    rows: list[Annotated[Any, WithJsonSchema(ROW)]] = Field(
        min_length=1, description="All objects, by column; or all arrays; or all texts. A gap is null."
    )


class PredictQuery(Options):
    keep: list[str] = Field(default_factory=list, description="Columns of a CSV body to copy to the answer.")


class PredictResponse(BaseModel):
    rows: list[dict[str, Label]] = Field(description="For each row asked, the columns that `peerfuse predict` writes.")
    rule: str | None
    contributors: list[str]
    missing: dict[str, str] = Field(description="The sites that voted on no row, and why.")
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
    rows, options = await aside_if_heavy(body, _read_json, body, query, gateway.limits)
    answer = await gateway.predict(rows, options)
    return await aside_if_heavy(body, _write_json, answer, remarks)


def _read_json(body: bytes, query: PredictQuery | None, limits: Limits) -> tuple[Rows, Options]:
    asked = parse(PredictRequest, body, hint="; for CSV, send `Content-Type: text/csv`")
    if query:
        if query.keep:
            raise InputError("`keep` is for CSV; in JSON, the answers come in the order of the rows")
        given = query.model_dump(exclude_unset=True, exclude={"keep"})
        if twice := given.keys() & asked.model_fields_set:
            raise InputError(f"`{min(twice)}` is in both the body and the query string; give it once")
        asked = asked.model_copy(update=given)
    return rows_of_json(asked.rows, limits), asked


def _write_json(answer: Answer, remarks: list[str]) -> Response:
    columns = [column.tolist() for column in answer.columns.values()]
    rows = [dict(zip(answer.columns, row, strict=True)) for row in zip(*columns, strict=True)]
    content = {"rows": rows, "rule": answer.rule, "contributors": answer.contributors, "missing": answer.missing}
    return json_response(content | {"warnings": remarks} if remarks else content)


async def _predict_csv(gateway: Gateway, query: PredictQuery | None, body: bytes) -> Response:
    remarks, query = collect_remarks(), query or check(PredictQuery, {})
    table = await asyncio.to_thread(_read_csv, body, query.keep, gateway.limits)
    answer = await gateway.predict(table, query)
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
        "Warnings": remarks,
    }
    headers = {f"Peerfuse-{name}": json.dumps(value) for name, value in beside.items() if value}
    return Response(content, headers=headers, media_type="text/csv")
