"""How long each way of training should take."""


def training_times(
    sites: int, batches: int, batch_mb: float, model_mb: float, mb_per_second: float, batch_seconds: float
) -> dict[str, float]:
    """§4's three formulas, in seconds: moving the data to one place, the ring, and a fusion server."""
    return {
        "central": batches * batch_mb / mb_per_second + sites * batches * batch_seconds,
        "ring": batches * sites * model_mb / mb_per_second + sites * batches * batch_seconds,
        "server": batches * model_mb / mb_per_second + batches * batch_seconds,
    }
