"""Writing a local swarm's folder: its swarm file, and each site's model and rows."""

from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import tomli_w

from peerfuse.agents.config.settings import SETTINGS_VERSION
from peerfuse.errors import InputError
from peerfuse.tables.writing import write_table


def write_swarm_folder(
    out: Path, target: str, sites: dict[str, tuple[Any, Any, Any]], tables: dict[str, pd.DataFrame]
) -> None:
    """`sites` maps a name to a model, and its training rows and holdout if there are any."""
    agents: dict[str, dict[str, str]] = {}
    for name, (model, train, holdout) in sites.items():
        (out / name).mkdir(parents=True)
        joblib.dump(model, out / name / "model.joblib")
        agents[name] = {"model": f"{name}/model.joblib"}
        for kind, frame in (("train", train), ("holdout", holdout)):
            if frame is not None:
                write_table(frame, out / name / f"{kind}.csv")
                agents[name][f"{kind}_data"] = f"{name}/{kind}.csv"
    for name, frame in tables.items():
        write_table(frame, out / f"{name}.csv")
    (out / "swarm.toml").write_text(
        tomli_w.dumps({"version": SETTINGS_VERSION, "target": target, "agents": agents}), "utf-8"
    )


def require_empty(out: Path) -> None:
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not empty; choose another folder with -o")
