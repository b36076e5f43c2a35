"""A real Dask scheduler with two worker processes, on loopback."""

import contextlib
import logging
import os
import signal
import time

from distributed import Client, LocalCluster

_WORKER_COUNT = 2


@contextlib.contextmanager
def start_local_cluster():
    """Yield a `LocalCluster` and the value of `--cmd` that connects to it."""
    with LocalCluster(
        n_workers=_WORKER_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster, cluster.scheduler_address.replace("tcp://", "dask://")


def kill_busy_worker(cluster, should_kill, has_ended):
    """Send SIGKILL to the first worker of `cluster` that has a task while `should_kill()` is true.

    Polls until `has_ended()` is true. Returns whether a worker was killed.
    """
    with Client(cluster) as client:
        address_to_pid = client.run(os.getpid)
        assert len(set(address_to_pid.values())) == _WORKER_COUNT
        while not has_ended():
            if should_kill():
                for address, tasks in client.processing().items():
                    if tasks:
                        os.kill(address_to_pid[address], signal.SIGKILL)
                        return True
            time.sleep(0.005)
    return False
