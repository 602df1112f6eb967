"""Describing and fitting the tables of sites that have no model, in memory."""

from distilling import distil
from helpers import InMemory

from peerfuse import Site
from peerfuse.jobs.describe.ask import as_frame
from peerfuse.jobs.describe.job import DESCRIBE, DescribeOptions


def dealt(table):
    return [table[part::3] for part in range(3)]


def saved(tables, folder, suffix=".csv"):
    paths = [folder / f"{place}{suffix}" for place in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        table.to_parquet(path, index=False) if suffix == ".parquet" else table.to_csv(path, index=False)
    return paths


def lending(tables, **settings):
    sites = {f"s{place}": Site(None, train_data=table, **settings) for place, table in enumerate(tables)}
    return InMemory(sites, "y", masked=True)


def description(swarm):
    return as_frame(swarm.ask(DESCRIBE, DescribeOptions(target="y")))


def glm(swarm, **request):
    return distil(swarm, "glm", use_labels=True, **request)
