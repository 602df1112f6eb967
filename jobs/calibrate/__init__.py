"""Learning from labelled rows how the sites' votes are best fused."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "calibrate",
    permissions={"calibrate": Discloses("its model's own vote on the asker's rows", by_default=True, draws_on=())},
    jobs={"calibrate": "job:POLL", "calibrate at the sites": "job:CALIBRATE_AT_SITES"},
    commands={"Ask a swarm": ["cli:calibrate"]},
    errands=["errands:KINDS"],
)
