"""Distilling the swarm into one surrogate that needs no agent."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "distill",
    permissions={
        "distill": Discloses("sums of its model's answers at probes or training inputs, and of holdout errors"),
        "use_labels": Discloses("sums of its training labels"),
        "forest": Discloses("histograms of its training rows"),
        "penalised": Discloses("sums of gradients, which lie in the span of its rows, and counts of its words"),
    },
    jobs={
        "distill_count": "job:COUNT",
        "distill_at_once": "job:AT_ONCE",
        "distill": "kernel.job:DISTILL",
        "forest_start": "forest.start:FOREST_START",
        "forest_stage": "forest.stage:FOREST_STAGE",
        "forest_finish": "forest.finish:FOREST_FINISH",
        "glm": "glm.job:GLM",
        "penalised_start": "penalised.job:PENALISED_START",
        "penalised_stage": "penalised.job:PENALISED_STAGE",
        "penalised_finish": "penalised.job:PENALISED_FINISH",
        "release": "private.job:RELEASE",
    },
    models={
        **dict.fromkeys(("auto", "forest"), "forest.onnx:FOREST"),
        **dict.fromkeys(("kernel", "linear", "neural"), "kernel.onnx:KERNEL"),
        "glm": "glm.onnx:GLM",
        "penalised": "penalised.onnx:PENALISED",
    },
    commands={"Make one model": ["cli:distill"]},
    errands=["errands:KINDS", "forest.errands:KINDS", "penalised.errands:KINDS", "private.errands:KINDS"],
)
