"""The graph of a penalised model, and its entry in the table of model kinds."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.export.graph import FLOAT, INT64, STRING, Draft, Graph, Said, Tensor
from peerfuse.fusion.export.trial import likely_levels, likely_numbers, likely_words, made_up_rows
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.penalised.model import Penalised, headline, summary
from peerfuse.jobs.distill.penalised.vectoriser import FARTHEST, Levels, Number, Vectors
from peerfuse.jobs.distill.penalised.words import BUCKETS, PAIRING, Words

RUNTIME = "com.microsoft"  # ONNX Runtime's own operators; no standard one hashes
NO_WORD = "#"
TRIAL_TEXTS = ("How do I get it?", "it is not in the way, and I can't", "What a DAY: 2 of the 3 are for you", "?")


def export(graph: Graph, stored: Stored) -> Draft:
    model = Penalised.of(stored)
    objective, out = model.form.objective, outputs(graph, model)
    if numbers := [block for block in model.form.vectoriser.blocks if isinstance(block, Number)]:
        absurd = graph.op("GreaterOrEqual", graph.op("Abs", _standardised(graph, numbers)), FARTHEST)
        out = graph.unless(graph.op("Greater", graph.row_sums(graph.cast(absurd)), 0.0), out)

    spread = np.nan if model.form.spread is None else model.form.spread
    if objective.classifies:
        said = Said(graph.probabilities(out))
    else:
        said = Said(out, graph.op("Mul", objective.graph_spread_unit(graph, out), spread))
    return Draft(said, made_up_rows(stored.info.columns, likely_values(model)))


def likely_values(model: Penalised) -> dict[str, Array]:
    blocks = model.form.vectoriser.blocks
    numbers = [block for block in blocks if isinstance(block, Number)]
    centres, scales = [block.centre for block in numbers], [block.scale for block in numbers]
    return (
        likely_numbers([block.column for block in numbers], centres, scales)
        | likely_levels(block.of for block in blocks if isinstance(block, Levels))
        | {block.column: likely_words(TRIAL_TEXTS) for block in blocks if isinstance(block, Words)}
    )


def outputs(graph: Graph, model: Penalised) -> Tensor:
    """As `Penalised.outputs`."""
    parts = []
    for block, weights in model.form.vectoriser.by_block(model.coefficients[1:]):
        or_nothing = np.vstack([weights, np.zeros(weights.shape[1])])
        if isinstance(block, Number):
            z = _standardised(graph, [block])
            terms = [graph.clip(graph.op("Where", graph.is_gap(z), 0.0, z), -FARTHEST, FARTHEST)]
            terms += [graph.cast(graph.is_gap(z))] if block.flags_gaps else []
            parts.append(graph.op("MatMul", graph.beside(terms), weights))
        elif isinstance(block, Levels):
            parts.append(graph.look_up(or_nothing, graph.level_places(block.of)))
        elif isinstance(block, Vectors):
            parts.append(graph.op("MatMul", _vectors(graph, block), weights))
        else:
            parts.append(_word_scores(graph, block, or_nothing))
    return model.form.objective.graph_outputs(graph, graph.op("Sum", *parts, model.coefficients[:1]))


def _standardised(graph: Graph, blocks: list[Number]) -> Tensor:
    numbers = graph.beside([graph.input(block.column) for block in blocks])
    return graph.standardised(numbers, [block.centre for block in blocks], [block.scale for block in blocks])


def _vectors(graph: Graph, block: Vectors) -> Tensor:
    """As `Vectors`. They are brought to length one here, so that the encoder's own output can be fed in."""
    given = graph.cast(graph.input(block.column, FLOAT, [block.width]))
    length = graph.op("Max", graph.op("Sqrt", graph.row_sums(graph.op("Mul", given, given))), 1e-12)
    return graph.standardised(graph.op("Div", given, length), block.centre, block.scale)


def _word_scores(graph: Graph, block: Words, weights: Array) -> Tensor:
    """As `Words`, times the weights, whose last line is for a word that doesn't count."""
    buckets, is_word = _buckets(graph, block.column)
    places = graph.op("Where", is_word, graph.cast(graph.op("Gather", block.places, buckets), INT64), -1)
    idf = np.append(block.idf, 0.0)
    scores = graph.op("ReduceSum", graph.op("Gather", weights * idf[:, None], places), [1], keepdims=0)
    length = graph.op("Sqrt", graph.row_sums(graph.op("Gather", idf**2, places)))
    return graph.op("Div", scores, graph.op("Max", length, 1e-300))


def _buckets(graph: Graph, column: str) -> tuple[Tensor, Tensor]:
    """As `hashed`, with a line for each text. Short ones are filled up, so it also says which places hold anything."""
    graph.opsets[RUNTIME] = 1
    # One more text is put first and taken off again, so that the lines have room for a pair however short the rest.
    texts = graph.op("Concat", np.array(["a a"]), graph.op("Reshape", graph.input(column, STRING), [-1]), axis=0)
    lower = graph.op("StringNormalizer", texts, case_change_action="LOWER", is_case_sensitive=1, locale="C.UTF-8")
    cutting = {"tokenexp": r"[\p{L}\p{N}]+", "mark": 0, "mincharnum": 1, "pad_value": NO_WORD}
    words = graph.op("Tokenizer", lower, domain=RUNTIME, **cutting)  # type: ignore[arg-type]
    words = graph.op("Slice", words, [1], [np.iinfo(np.int64).max], [0])

    hashes = graph.cast(graph.op("MurmurHash3", words, domain=RUNTIME, positive=1, seed=0), INT64)
    filling = graph.cast(graph.op("MurmurHash3", np.array([NO_WORD]), domain=RUNTIME, positive=1, seed=0), INT64)
    buckets, is_word = graph.op("Mod", hashes, BUCKETS), graph.op("Not", graph.op("Equal", hashes, filling))

    def from_the_second(tensor: Tensor) -> Tensor:
        return graph.op("Slice", tensor, [1], [np.iinfo(np.int64).max], [1])

    firsts = graph.op("Mul", graph.op("Slice", buckets, [0], [-1], [1]), PAIRING)
    pairs = graph.op("Mod", graph.op("Add", firsts, from_the_second(buckets)), BUCKETS)
    return graph.beside([buckets, pairs]), graph.beside([is_word, from_the_second(is_word)])


def text_columns(stored: Stored) -> list[str]:
    blocks = Penalised.of(stored).form.vectoriser.blocks
    return [
        each.column for each in blocks if each.kind == "words" or (each.kind == "levels" and each.of.kind == "words")
    ]


PENALISED = ModelKind(Penalised.of, export, summary, headline, text_columns)
