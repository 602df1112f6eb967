"""A model file behind the gateway. It needs no agent, and so is always ready."""

import asyncio
from dataclasses import replace
from pathlib import Path

from peerfuse.client.estimator import load
from peerfuse.client.result import with_threshold
from peerfuse.errors import InputError
from peerfuse.launcher.serve.service import Answer, Options, Outlook, Signature
from peerfuse.tables.reading import Table
from peerfuse.tables.rows import Rows


class ModelService:
    def __init__(self, path: Path) -> None:
        self.name, self._model = path.stem, load(path)

    async def predict(self, rows: Rows | Table, options: Options) -> Answer:
        if given := [name for name in ("rule", "within") if getattr(options, name)]:
            raise InputError(f"`{given[0]}` is for a swarm; a model file has no use for it")
        return await asyncio.to_thread(self._predict, rows, options)

    async def look(self) -> Outlook:
        info = self._model.stored.info
        signature = Signature(info.task, info.columns if info.named else (), width=len(info.columns))
        return Outlook(None, signature, model={"kind": info.kind, "contributors": info.contributors})

    def close(self) -> None:
        """It holds nothing open."""

    def _predict(self, rows: Rows | Table, options: Options) -> Answer:
        model = self._model
        if isinstance(rows, Table) and not model.stored.info.named:
            rows = replace(rows, frame=rows.frame.drop(columns=list(rows.spare)))
        frame = with_threshold(model.to_frame(rows, options.coverage), options.threshold, options.positive)
        columns = {name: frame[name].to_numpy() for name in frame}
        return Answer(columns, None, model.contributors, model.missing, getattr(model, "classes_", None))
