"""peerfuse reproduce"""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from peerfuse._files import write_whole
from peerfuse.client.display.arguments import Json, Seed
from peerfuse.client.display.console import print_json, print_table, say
from peerfuse.errors import InputError

VERMA = ("ensemble", "fusion", "skewed", "times")
EXPERIMENTS = ("hoang", "verma", *(f"verma-{part}" for part in VERMA))
DATA = {"hoang": ("diabetes", "aimpeak", "protein"), "verma": ("mnist", "digits")}


def reproduce(
    experiment: Annotated[str, typer.Argument(help=", ".join(EXPERIMENTS) + ".")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for tables and figures.")] = Path(
        "results"
    ),
    data: Annotated[
        list[str] | None, typer.Option(help="diabetes, aimpeak or protein for hoang; mnist or digits for verma.")
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(help="Read the data from here, and download nothing.")] = None,
    splits: Annotated[int, typer.Option(min=1, max=1000, help="How many seeds, counting up from --seed.")] = 3,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Run a paper's experiments over real agent processes, and write their tables and figures."""
    if experiment not in EXPERIMENTS:
        raise InputError(f"there is no experiment {experiment!r}; choose from {', '.join(EXPERIMENTS)}")
    paper, _, part = experiment.partition("-")
    names, seeds = list(dict.fromkeys(name.lower() for name in data or ())), range(seed, seed + splits)
    if not set(names) <= set(DATA[paper]) or (paper == "verma" and names[1:]):
        raise InputError(f"--data for {experiment} is {' or '.join(DATA[paper])}")
    if output.is_file():
        raise InputError(f"{output} is a file; -o takes a folder")
    import pandas as pd

    from peerfuse.client.display.figures import figure_bytes
    from peerfuse.launcher.reproduce import hoang, verma

    if paper == "hoang":
        if not names:
            names = [
                name for name in DATA[paper] if name != "aimpeak" or (data_dir and (data_dir / "aimpeak.csv").exists())
            ]
            say(f"using {', '.join(names)}" + "; AIMPEAK needs aimpeak.csv in --data-dir" * ("aimpeak" not in names))
        made = hoang.reproduce(names, data_dir, seeds)
    else:
        experiments = verma.Verma(names[0] if names else "mnist", data_dir, seeds)
        made = itertools.chain.from_iterable(getattr(experiments, name)() for name in ([part] if part else VERMA))
    tables = {}
    for name, item in made:
        output.mkdir(parents=True, exist_ok=True)
        if isinstance(item, pd.DataFrame):
            write_whole(path := output / f"{name}.csv", item.to_csv(index=False).encode())
            tables[name] = item.to_dict("records")
            if not as_json:
                _print_spread(item)
        else:
            write_whole(path := output / f"{name}.png", figure_bytes(item, "png"))
        say(f"wrote {path}")
    if as_json:
        print_json(tables)


def _print_spread(table: Any) -> None:
    """The columns before `seed` name a setting, and those after it are measured."""
    if "seed" in table:
        groups = table.drop(columns="seed").groupby(list(table.columns[: table.columns.get_loc("seed")]), sort=False)
        table = groups.agg(lambda values: f"{values.mean():.3f} ± {values.std(ddof=0):.3f}").reset_index()
    print_table(list(table), table.itertuples(index=False))
