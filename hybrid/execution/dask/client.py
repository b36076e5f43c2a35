"""Running shards on Dask: on an existing scheduler, or on workers submitted to a batch system."""

import functools
import logging
import pickle
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import distributed

from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_package
from hybrid.execution.dask.jobqueue import JobQueueCluster
from hybrid.execution.dask.worker import ShardResult, ShardTask, run_shard
from hybrid.execution.function_pickling import pickle_function
from hybrid.execution.parallel_map import DASK_PREFIX, add_remote_cpu_time, yield_in_order

_DEFAULT_WORKER_COUNT = 4
_POLL_INTERVAL_S = 2
_NO_WORKER_WARNING_DELAY_S = 30

log = logging.getLogger(__name__)


def _get_url_scheme() -> str:
    """Return `tls://` if the user's Dask configuration requires encryption, and `tcp://` otherwise."""
    return "tls://" if distributed.Security().require_encryption else "tcp://"


class DaskClient:
    """A client that maps functions over shards on Dask workers.

    Args:
        cmd: `dask://HOST:PORT` for an existing scheduler, or the name of a batch system to submit workers to.
        worker_count: The number of batch jobs, or None for the default.
        shared_directory: A directory that all workers can read. Pickled functions are written under it.
        exit_stack: Receives the callbacks that close the client, cancel the jobs and remove those files.
    """

    def __init__(
        self, cmd: str, worker_count: int | None, shared_directory: Path, exit_stack: ExitStack
    ) -> None:
        temporary_directory = tempfile.TemporaryDirectory(
            prefix=".", dir=shared_directory.absolute(), ignore_cleanup_errors=True
        )
        self._function_directory = Path(exit_stack.enter_context(temporary_directory))
        self._cmd = cmd
        self._worker_count = worker_count or _DEFAULT_WORKER_COUNT
        self._logged_warnings: set[str] = set()
        self._job_queue: JobQueueCluster | None = None
        if cmd.startswith(DASK_PREFIX):
            scheduler = cmd.replace(DASK_PREFIX, _get_url_scheme(), 1)
        else:
            self._job_queue = JobQueueCluster(cmd, self._worker_count, exit_stack)
            scheduler = self._job_queue.cluster
        try:
            self._client = exit_stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise HybridError(f"cannot reach {cmd} ({error}). Check that its scheduler is running.") from None

    def map(self, function: Callable, shards: Iterable) -> Iterator:
        """Yield `function(shard)` for each of `shards`, in order. Dask reruns the shards of a dead worker."""
        task = ShardTask(pickle_function(function, self._function_directory), Path.cwd(), hash_package())

        def submit_shard(shard: Any) -> Callable[[], Any]:
            future = self._client.submit(run_shard, task, pickle.dumps(shard), pure=False)
            return functools.partial(self._get_result, future)

        return yield_in_order(submit_shard, shards, max(self._worker_count, len(self._client.nthreads())))

    def _get_result(self, future: distributed.Future) -> Any:
        """Wait for the shard of `future`, record its CPU time, log its warnings and return its result."""
        try:
            shard_result = self._wait_for_shard(future)
        except distributed.KilledWorker:
            raise HybridError("several workers died on the same shard. Give them more memory.") from None
        except CancelledError:
            raise HybridError(
                f"lost the connection to the scheduler of {self._cmd}. Start it, and rerun this command."
            ) from None
        add_remote_cpu_time(shard_result.cpu_s)
        for warning in shard_result.warnings:
            self._warn_once(warning)
        return shard_result.result

    def _wait_for_shard(self, future: distributed.Future) -> ShardResult:
        """Poll `future` until it is done, resubmitting batch jobs that have ended in the meantime."""
        start_time = time.monotonic()
        while True:
            with suppress(TimeoutError):
                future.exception(_POLL_INTERVAL_S)  # `distributed.wait` would need a default client
            if future.done():
                return future.result()
            if self._job_queue:
                self._job_queue.resubmit_jobs()
            if time.monotonic() - start_time > _NO_WORKER_WARNING_DELAY_S and not self._client.nthreads():
                warning = f"waiting for workers of {self._cmd}."
                if self._job_queue:
                    warning += f" Their logs are in {self._job_queue.log_directory}."
                self._warn_once(warning)

    def _warn_once(self, warning: str) -> None:
        """Log `warning`, unless this client has already logged it."""
        if warning not in self._logged_warnings:
            self._logged_warnings.add(warning)
            log.warning("%s", warning)
