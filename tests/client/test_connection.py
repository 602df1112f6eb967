"""One connection under many callers, forks, pickles and the collector. On real processes."""

import asyncio
import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from helpers import wait_for

from peerfuse import InputError, LocalSwarm
from peerfuse.async_swarm import AsyncSwarm

STUCK = 7.5
TO_OTHER_AGENTS = 12  # descriptors: an asker may dial the other two, to see whether one is nearer


class Doubles:
    """It waits for a file to appear if it is asked about STUCK, and notes each such call."""

    def __init__(self, folder, seconds_a_row=0.0):
        self.folder, self.seconds_a_row = folder, seconds_a_row

    def predict(self, rows, return_std=False):
        x = np.asarray(rows)[:, 0]
        if STUCK in x:
            with (self.folder / "calls").open("a") as calls:
                calls.write(".")
            wait_for((self.folder / "go").exists)
        time.sleep(self.seconds_a_row * len(x))
        return 2 * x, np.ones(len(x))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("doubles")


@pytest.fixture(scope="module")
def swarm(folder):
    with LocalSwarm({name: Doubles(folder) for name in "abc"}) as running:
        running.predict([[1.0]])
        yield running


def resources():
    return psutil.Process().num_fds(), threading.active_count()


def test_two_hundred_threads_each_get_their_own_answer_over_one_connection(swarm):
    descriptors, _ = resources()
    with ThreadPoolExecutor(200) as pool:
        said = list(pool.map(lambda x: swarm.predict([[float(x)]]).prediction[0], range(600)))
    assert said == list(range(0, 1200, 2))
    assert resources()[0] <= descriptors + TO_OTHER_AGENTS


async def test_a_thousand_async_callers_need_no_thread_or_descriptor(swarm):
    before, waiting = resources(), AsyncSwarm(swarm)
    calls = [asyncio.ensure_future(waiting.predict([[float(x)]])) for x in range(1000)]
    await asyncio.sleep(0)
    during = resources()
    assert [result.prediction[0] for result in await asyncio.gather(*calls)] == list(range(0, 2000, 2))
    assert during[0] <= before[0] + TO_OTHER_AGENTS
    assert during[1] <= before[1]


async def test_cancelled_calls_are_never_put_to_the_models(swarm, folder):
    waiting = AsyncSwarm(swarm)
    calls = [asyncio.ensure_future(waiting.predict(np.full((100, 1), STUCK))) for _ in range(5)]
    await asyncio.to_thread(wait_for, lambda: (folder / "calls").exists() and len((folder / "calls").read_text()) == 3)
    for call in calls:
        call.cancel()
    await asyncio.gather(*calls, return_exceptions=True)
    late = await asyncio.gather(waiting.predict([[1.0]], within=0.05), return_exceptions=True)  # it follows the cancels
    (folder / "go").touch()
    assert "within" in str(late[0]) and (await waiting.predict(np.ones((100, 1)))).contributors == ["a", "b", "c"]
    assert (folder / "calls").read_text() == "..."


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_asks_too_and_leaves_its_parent_s_connection_alone(swarm):
    def child():
        right = swarm.predict([[3.0]]).prediction[0] == 6
        swarm.close()
        sys.exit(0 if right else 1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0 and swarm.predict([[4.0]]).prediction[0] == 8


def test_a_pickled_copy_asks_and_is_closed_when_it_is_collected(swarm):
    descriptors, threads = resources()
    assert pickle.loads(pickle.dumps(swarm)).predict([[5.0]]).prediction[0] == 10
    gc.collect()
    wait_for(lambda: resources()[0] <= descriptors and resources()[1] <= threads)


def test_a_lack_of_descriptors_is_an_error_that_passes(swarm):
    program = """
import os, pickle, resource, sys, peerfuse
swarm = pickle.load(sys.stdin.buffer)
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
taken = [os.dup(0) for _ in range(200 - len(os.listdir("/proc/self/fd")))]
while True:
    try:
        sys.exit(print(swarm.predict([[1.0]]).prediction[0]))
    except peerfuse.PeerfuseError as error:
        assert "too many open files" in str(error), error
        os.close(taken.pop())
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", program], input=pickle.dumps(swarm)) == b"2.0\n"


@pytest.mark.parametrize("within", [0, -1, "soon", float("nan")])
def test_within_is_a_time(swarm, within):
    with pytest.raises(InputError, match="within"):
        swarm.predict([[1.0]], within=within)


@pytest.mark.slow
def test_a_site_that_a_batch_overloaded_is_asked_again(folder):
    with LocalSwarm({"a": Doubles(folder), "slow": Doubles(folder, 0.02)}, quorum=1, model_timeout=4) as swarm:
        x = np.arange(300.0)
        result = swarm.predict(x[:, None])
    assert result.voted["slow"].all() and (result.prediction == 2 * x).all()
