import math

import pytest

from peerfuse.client.batch_sizes import AIM_SECONDS, FIRST, HOPELESS, LARGEST, BatchSizes, Limits

ROOMY = Limits(row_bytes=80, most_rows=10**6, window=32e6)


def sizes_tried(models, limits=ROOMY, timeout=60.0):
    """`models` has each site's fixed seconds and seconds for a row."""
    sizer, sizes = BatchSizes(timeout, 120), []
    for _ in range(12):
        sizes.append(rows := sizer.rows(limits))
        took = {site: fixed + rows * each for site, (fixed, each) in models.items()}
        sizer.record(rows, {site: math.inf if t > timeout else t for site, t in took.items()}, max(took.values()))
    return sizes


def test_quick_models_get_the_largest_batches():
    assert sizes_tried({"a": (1e-4, 1e-7)})[:3] == [FIRST, 16 * FIRST, LARGEST]


@pytest.mark.parametrize("each", [2e-4, 1e-2])
def test_a_slow_row_keeps_calls_short(each):
    assert sizes_tried({"quick": (0, 1e-7), "slow": (0, each)})[-1] == pytest.approx(AIM_SECONDS / each, abs=1)


def test_a_fixed_cost_makes_batches_larger_and_not_smaller():
    assert sizes_tried({"a": (3, 1e-6)})[-1] == LARGEST
    assert sizes_tried({"fixed": (2, 0), "slow": (0, 1e-3)})[-1] == pytest.approx(6000, abs=1)


def test_no_call_comes_near_the_time_out():
    assert max(sizes_tried({"a": (0.5, 1e-3)}, timeout=2)) * 1e-3 + 0.5 < 1


def test_after_an_overrun_the_pieces_are_small_enough_and_a_stuck_model_is_not_asked_for_ever():
    assert max(sizes_tried({"a": (0, 0.01)}, timeout=2)[1:]) * 0.01 < 1
    sizer = BatchSizes(2, 120)
    assert sizer.record(FIRST, {"stuck": math.inf}, 2) and not sizer.record(HOPELESS, {"stuck": math.inf}, 2)


def test_bytes_and_limits_bound_a_batch():
    quick = {"a": (0, 1e-7)}
    assert sizes_tried(quick, Limits(600e3, 10**6, 32e6))[-1] == 13
    assert sizes_tried(quick, Limits(80, 10**6, 100e3))[-1] == (96 << 10) // 80
    assert set(sizes_tried(quick, Limits(80, 30, 32e6))) == {30}
