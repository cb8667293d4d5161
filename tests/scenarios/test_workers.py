import os
import re
import time

import pytest
from distributed import LocalCluster

from evrig_core.processes import WorkerError
from scenarios.workers import Workers

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def create_task():
    """Return a closure, which workers receive by value."""

    def run_action(action):
        if action == "hang":
            re.match("(a+)+$", "a" * 100 + "b")  # native code that holds the interpreter lock
        if action == "exit":
            os._exit(1)
        if action == "raise":
            raise KeyError(action)
        time.sleep(0.2 * (action == "slow"))
        return os.getpid() if action == "pid" else action

    return run_action


def get_reason(item, reason):
    return reason


@pytest.mark.parametrize("jobs", [1, 2])
def test_map_continues_in_order_after_timeout_and_crash(jobs):
    actions = ["slow", "hang", "a", "exit", "b"]
    results = Workers(jobs).map(create_task(), actions, 5, 0, timeout_s=2, on_failure=get_reason)
    crash = "a worker process crashed or was killed"
    assert list(results) == ["slow", "timed out after 2 s", "a", crash, "b"]


@pytest.mark.parametrize(("action", "error"), [("raise", KeyError), ("exit", WorkerError)])
def test_map_raises_without_waiting_for_other_tasks(action, error):
    with pytest.raises(error):
        list(Workers(2).map(create_task(), [action, "hang", "hang"], 3, 0))


def test_map_runs_on_cluster_with_one_thread_and_survives_its_crash():
    settings = LOOPBACK | {
        "scheduler_kwargs": LOOPBACK["scheduler_kwargs"] | {"allowed_failures": 0}
    }
    with LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster:
        workers, task = Workers(scheduler=cluster.scheduler_address), create_task()
        assert os.getpid() not in workers.map(task, ["pid"] * 3, 3, 0)
        results = workers.map(task, ["hang", "a"], 2, 0, timeout_s=2, on_failure=get_reason)
        assert list(results) == ["timed out after 2 s", "a"]
        with pytest.raises(WorkerError, match="crashed every Dask worker"):
            list(workers.map(task, ["exit"], 1, 0))
