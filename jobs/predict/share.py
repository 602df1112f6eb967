"""Several small predictions as one job, and its outcome divided among them again."""

import itertools
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from peerfuse.experts.vote import LATE, SEARCHING
from peerfuse.fusion.rules.table import is_screening
from peerfuse.fusion.runtime.job import Sharing
from peerfuse.fusion.runtime.packing import pack
from peerfuse.fusion.tasks import Abstention
from peerfuse.jobs.predict.options import Fusion, PredictOptions
from peerfuse.tables.rows import Rows


def sharing_key(options: PredictOptions) -> Hashable | None:
    """Equal for jobs that differ only in their rows. None for one whose outcome is more than that of each row."""
    if options.cigar or is_screening(options.rule):
        return None
    return options.rows.layout, pack([value for name, value in options if name != "rows"])


def join(parts: Sequence[PredictOptions]) -> PredictOptions:
    return parts[0].model_copy(update={"rows": Rows.joined([part.rows for part in parts]), "shared": True})


def reasons(fusion: Fusion) -> set[tuple[str, str]]:
    """The sites that had no vote at all, each with its reason."""
    return {(name, note.why) for name, note in fusion.abstentions.items() if note.skipped is None}


def divide(fusion: Fusion, sizes: Sequence[int], usual: Collection[tuple[str, str]]) -> list[Fusion | None]:
    """The outcome of each part, or None for one that must be asked alone, since another's rows may have touched it.

    That is every part if a site had no vote for other than its `usual` reason. A site gives one reason for all the
    rows that it skips, so it is also the parts with such rows, unless there is only one.
    """
    if not reasons(fusion) <= {*usual, *itertools.product(fusion.abstentions, (LATE, SEARCHING))}:
        return [None] * len(sizes)
    ends = np.cumsum(sizes).tolist()
    spans = [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]
    skipped = {name: note.skips(ends[-1]) for name, note in fusion.abstentions.items() if note.skipped is not None}
    parts_hit = {name: sum(rows[span].any() for span in spans) for name, rows in skipped.items()}

    def part(span: slice) -> Fusion | None:
        abstentions = {name: note for name, note in fusion.abstentions.items() if name not in skipped}
        for name, rows in skipped.items():
            if rows[span].any():
                if parts_hit[name] > 1:
                    return None
                abstentions[name] = Abstention(why=fusion.abstentions[name].why, skipped=np.packbits(rows[span]))
        unfamiliar = {name: rows[span] for name, rows in fusion.unfamiliar.items() if rows[span].any()}
        said = fusion.said.take(span)
        return fusion.model_copy(
            update={"said": said, "voters": fusion.voters[span], "abstentions": abstentions, "unfamiliar": unfamiliar}
        )

    return [part(span) for span in spans]


SHARING = Sharing(sharing_key, join, reasons, divide)
