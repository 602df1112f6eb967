"""A model is handed a site's dates, and the like, as the words that they came as, unless it takes them either way."""

import contextlib

from peerfuse.experts.data.settle import Schema
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.schema.judging import agree
from peerfuse.experts.site_data import Labelled

COMPARED_ROWS = 200


def with_spelled_types(expert: Expert, schema: Schema, data: Labelled) -> Expert:
    """With the type that a column's words spell, wherever that changes none of the model's answers on `data`."""
    open_types = {name: kind for name, kind in schema.spelled.items() if expert.inputs.types[name].kind == "label"}
    if not open_types:
        return expert
    rows = data.thinned(COMPARED_ROWS).rows
    rows = rows.take(expert.vote_as_read(rows).ok)  # a row that it refuses anyway would spoil each call
    as_words = expert.vote_as_read(rows)
    for name, kind in open_types.items():
        with contextlib.suppress(ModelFailure):
            if agree(as_words, expert.vote_as_read(rows, {name: kind}, search=False)):
                expert = expert.retyped({name: kind})
    return expert
