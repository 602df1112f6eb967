"""The asker's side of training: it asks for one stage after another, and keeps the checkpoint."""

from pathlib import Path
from typing import Any

from peerfuse._files import check_writable
from peerfuse.client.batches import Progress
from peerfuse.client.connection import Connection
from peerfuse.errors import InputError, PeerfuseError, warn
from peerfuse.fusion.formats.model_file import ModelInfo, Stored
from peerfuse.fusion.train.recipe import Recipe


def train(connection: Connection, recipe: Recipe, checkpoint: Path | None, progress: Progress | None) -> Stored:
    """The checkpoint is written after each stage, resumed from if it is there, and left for the caller to remove."""
    settings = recipe.model_dump()
    if checkpoint and checkpoint.exists():
        saved = Stored.read(checkpoint)
        if saved.info.kind != "checkpoint" or saved.info.details["recipe"] | {"server": recipe.server} != settings:
            raise InputError(f"{checkpoint} is not a checkpoint of these settings; use the same ones, or remove it")
        state, details = saved.arrays, saved.info.details
    else:
        if checkpoint:
            check_writable(checkpoint)
        first = connection.ask("train", {"recipe": settings})
        state, details = (
            first["state"],
            {"recipe": settings, "scaling": first["scaling"], "done": {}, "history": [], "over": False},
        )
    columns, classes, history = details["scaling"]["columns"], details["scaling"]["classes"], details["history"]
    named = list(columns) != list(map(str, range(len(columns))))
    info = ModelInfo(kind="checkpoint", target=connection.roster.target, columns=columns, named=named, classes=classes)

    def ask(**stage: Any) -> dict[str, Any]:
        return connection.ask("train", {"recipe": settings, "scaling": details["scaling"], "state": state, **stage})

    while not details["over"]:
        answer = ask(done=details["done"], iteration=len(history))
        entry = {key: answer[key] for key in ("took_part", "weights", "server") if key in answer}
        missing = answer["report"]["missing"] | answer["missing"]
        if not answer["took_part"] and answer["missing"] and not any(stage["took_part"] for stage in history):
            raise PeerfuseError(
                "no site could train the model; site {}: {}".format(*next(iter(answer["missing"].items())))
            )
        if not answer["took_part"] and answer["missing"]:
            warn(f"no site gave an update in stage {len(history) + 1}, so the last good model is kept")
        history.append(entry | {"missing": missing})
        state, details["done"], details["over"] = answer["state"], answer.get("done", {}), answer["over"]
        if checkpoint:
            Stored(info=info, arrays=state).described(details=details).save(checkpoint)
        if progress:
            progress(*answer.get("progress", (len(history), recipe.iterations)))

    final = ask(finish=True)
    took_part = sorted({name for stage in history for name in stage["took_part"]})
    return Stored(info=info, arrays=final["arrays"]).described(
        kind="trained",
        contributors=tuple(took_part),
        missing={name: why for stage in history for name, why in stage["missing"].items() if name not in took_part},
        tuned_on=tuple(sorted({stage["server"] for stage in history})) if recipe.scheme == "weighted" else (),
        details=final["details"] | {key: details[key] for key in ("recipe", "scaling", "history")},
    )
