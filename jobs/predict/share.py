"""Several small predictions as one job, and its outcome divided among them again."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np

from peerfuse.fusion.predict.options import Fusion, PredictOptions
from peerfuse.fusion.rules.ballot import Abstention
from peerfuse.fusion.rules.table import is_screening
from peerfuse.fusion.runtime.packing import pack
from peerfuse.tables.rows import Rows


def sharing_key(options: PredictOptions) -> Hashable | None:
    """Equal for jobs that differ only in their rows. None for one whose outcome is more than that of each row."""
    if options.cigar or is_screening(options.rule):
        return None
    return options.rows.layout, pack([value for name, value in options if name != "rows"])


def join(parts: Sequence[PredictOptions]) -> PredictOptions:
    return parts[0].model_copy(update={"rows": Rows.joined([part.rows for part in parts])})


def reasons(fusion: Fusion) -> set[tuple[str, str]]:
    """The sites that had no vote at all, each with its reason."""
    return {(name, note.why) for name, note in fusion.abstentions.items() if note.skipped is None}


def divide(fusion: Fusion, sizes: Sequence[int], usual: Collection[tuple[str, str]]) -> list[Fusion | None]:
    """The outcome of each part, or None for one that must be asked alone, since another's rows may have touched it.

    That is every part if a site had no vote for other than its `usual` reason. A site gives one reason for all the
    rows that it skips, so it is also the parts with such rows, unless there is only one.
    """
    if not all(reason in usual for reason in reasons(fusion)):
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
        arrays = {name: array[span] for name, array in vars(fusion.said).items() if array is not None}
        said = replace(fusion.said, **arrays)
        return fusion.model_copy(update={"said": said, "voters": fusion.voters[span], "abstentions": abstentions})

    return [part(span) for span in spans]
