import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from helpers import cli, regression_table
from hypothesis import settings
from warm import launch_nursery

from peerfuse.launcher.local import nursery

nursery.launch = launch_nursery

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def trial_swarm(tmp_path_factory):
    """A folder from `peerfuse split`: five sites, each with its own region of the inputs."""
    folder = tmp_path_factory.mktemp("trial")
    regression_table(2400).to_csv(folder / "table.csv", index=False)
    cli("split", folder / "table.csv", "--target", "y", "-o", folder / "swarm", "--skewed")
    return folder / "swarm"
