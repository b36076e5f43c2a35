"""Parallel maps of a pure function over shards, in threads or on a cluster.

Every map yields its results in input order. Shard boundaries depend on the data and never on the job
count, so neither do the results.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, Protocol

from hybrid.core.errors import HybridError


class JobQueue(NamedTuple):
    """A batch system: the name of its dask-jobqueue cluster class, and the program that submits a job."""

    cluster_class_name: str
    submit_program: str


class JobSettings(NamedTuple):
    """The values of `--nj` (None for the default) and `--cmd`."""

    job_count: int | None
    cmd: str


class ClusterClient(Protocol):
    """A connection to remote workers."""

    def map(self, function: Callable, shards: Iterable) -> Iterator:
        """Yield `function(shard)` for each of `shards`, in order."""


LOCAL_CMD = "local"
DASK_PREFIX = "dask://"
JOB_QUEUES = {
    "slurm": JobQueue("SLURMCluster", "sbatch"),
    "sge": JobQueue("SGECluster", "qsub"),
    "pbs": JobQueue("PBSCluster", "qsub"),
}
_MAX_PENDING_SHARDS_PER_JOB = 4

_job_settings = JobSettings(None, LOCAL_CMD)
_get_cluster_client: Callable[[], ClusterClient] | None = None
_remote_cpu_s = 0.0


def set_job_count(job_count: int | None, cmd: str = LOCAL_CMD) -> None:
    """Set the parallelism of all maps in this process.

    Args:
        job_count: The number of threads or cluster jobs. None means one thread for each available core.
        cmd: Where jobs run: `local` (or Kaldi's `run.pl`), a key of `JOB_QUEUES`, or `dask://HOST:PORT`.
    """
    global _job_settings
    if cmd == "run.pl":
        cmd = LOCAL_CMD
    is_scheduler_address = cmd.startswith(DASK_PREFIX) and cmd != DASK_PREFIX
    if cmd != LOCAL_CMD and cmd not in JOB_QUEUES and not is_scheduler_address:
        raise HybridError(
            f"--cmd is '{cmd}'. Use {LOCAL_CMD}, {', '.join(JOB_QUEUES)} or {DASK_PREFIX}HOST:PORT."
        )
    _job_settings = JobSettings(job_count, cmd)


def get_job_settings() -> JobSettings:
    """Return the settings of the last call of `set_job_count`."""
    return _job_settings


def get_core_count() -> int:
    """Return the number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_job_count() -> int:
    """Return the number of local threads. With a cluster's job count, it is capped at the core count."""
    job_count = _job_settings.job_count or get_core_count()
    return job_count if _job_settings.cmd == LOCAL_CMD else min(job_count, get_core_count())


def add_remote_cpu_time(cpu_s: float) -> None:
    """Add `cpu_s` seconds that another process used to the total of `get_total_cpu_time`."""
    global _remote_cpu_s
    _remote_cpu_s += cpu_s


def get_total_cpu_time() -> float:
    """Return the CPU time of this process and of its workers, in seconds."""
    return time.process_time() + _remote_cpu_s


@contextmanager
def register_cluster_client(get_client: Callable[[], ClusterClient]) -> Iterator[None]:
    """Within the block, run `map_shards` and `map_batches` on the client that `get_client` returns."""
    global _get_cluster_client
    _get_cluster_client = get_client
    try:
        yield
    finally:
        _get_cluster_client = None


def has_cluster() -> bool:
    """Return whether `map_shards` and `map_batches` currently run on a cluster."""
    return _get_cluster_client is not None


def map_in_threads[Shard, Result](
    function: Callable[[Shard], Result], shards: Iterable[Shard]
) -> Iterator[Result]:
    """Yield `function(shard)` for each of `shards`, computed in local threads."""
    job_count = get_job_count()
    if job_count == 1 or (isinstance(shards, Sized) and len(shards) == 1):
        yield from map(function, shards)
        return
    executor = ThreadPoolExecutor(job_count)
    try:
        yield from yield_in_order(lambda shard: executor.submit(function, shard).result, shards, job_count)
    finally:
        executor.shutdown(cancel_futures=True)


def map_shards[Shard, Result](
    function: Callable[[Shard], Result], shards: Iterable[Shard]
) -> Iterator[Result]:
    """Map `function` over `shards` on the cluster, or else in local threads.

    `function`, the shards and the results must be picklable.
    """
    if _get_cluster_client is None:
        return map_in_threads(function, shards)
    return _get_cluster_client().map(function, shards)


def map_batches[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[Result]:
    """Map a multithreaded `function` over `batches` on the cluster, or else sequentially.

    `function`, the batches and the results must be picklable.
    """
    if _get_cluster_client is None:
        return map(function, batches)
    return _get_cluster_client().map(function, batches)


def yield_in_order[Shard, Result](
    submit_shard: Callable[[Shard], Callable[[], Result]], shards: Iterable[Shard], job_count: int
) -> Iterator[Result]:
    """Submit `shards` and yield their results in order.

    `submit_shard` starts a shard and returns a function that blocks until its result is available.
    Submission blocks while over `_MAX_PENDING_SHARDS_PER_JOB * job_count` are pending, to bound memory use.
    """
    pending: deque[Callable[[], Result]] = deque()
    for shard in shards:
        pending.append(submit_shard(shard))
        if len(pending) > _MAX_PENDING_SHARDS_PER_JOB * job_count:
            wait_for_result = pending.popleft()
            yield wait_for_result()
    while pending:
        wait_for_result = pending.popleft()
        yield wait_for_result()


class PerProcessLazyValue[Value]:
    """A value that `get()` loads on first use in each process. Only `load_value` is pickled."""

    def __init__(self, load_value: Callable[[], Value]) -> None:
        self._load_value = load_value
        self.get = cache(load_value)

    def __reduce__(self) -> tuple:
        return PerProcessLazyValue, (self._load_value,)
