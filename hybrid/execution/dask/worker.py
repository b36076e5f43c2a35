"""Running one shard on a Dask worker, with the client's working directory and package version."""

import functools
import logging
import logging.handlers
import os
import pickle
import queue
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from hybrid.core.command_mode import enter_command_mode
from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_package
from hybrid.execution.function_pickling import unpickle_function
from hybrid.execution.parallel_map import set_job_count
from hybrid.execution.worker_cache import clear_step_caches

_shard_lock = threading.Lock()  # serializes shards, because the working directory is process-wide


class ShardTask(NamedTuple):
    """The arguments that all shards of one map have in common."""

    function_path: Path  # written by `pickle_function`
    working_directory: Path  # of the client
    package_hash: str  # of the client's source code


class ShardResult(NamedTuple):
    """The function's return value for one shard, the warnings that it logged, and its CPU seconds."""

    result: Any
    warnings: list[str]
    cpu_s: float


@functools.lru_cache(maxsize=1)
def _load_function(function_path: Path) -> Callable:
    """Unpickle `function_path`. A new path may belong to a new step, so the step caches are cleared."""
    clear_step_caches()
    return unpickle_function(function_path)


def run_shard(task: ShardTask, pickled_shard: bytes) -> ShardResult:
    """Apply the function of `task` to `pickled_shard`, capturing its warnings and its CPU time."""
    hostname = socket.gethostname()
    if task.package_hash != hash_package():
        raise HybridError(f"{hostname} has another version of hybrid. Restart its workers.")
    if not task.function_path.exists():
        raise HybridError(
            f"{hostname} cannot read {task.function_path.parent}. Use a directory on a shared file system."
        )
    log_records: queue.Queue[logging.LogRecord] = queue.Queue()
    handler = logging.handlers.QueueHandler(log_records)
    handler.setLevel(logging.WARNING)
    logger = logging.getLogger("hybrid")
    with _shard_lock, enter_command_mode():
        start_cpu_s = time.process_time()
        os.chdir(task.working_directory)
        set_job_count(get_worker().state.nthreads)
        logger.addHandler(handler)
        try:
            function = _load_function(task.function_path)
            result = function(pickle.loads(pickled_shard))
        finally:
            logger.removeHandler(handler)
        warnings = [record.getMessage() for record in log_records.queue]
        return ShardResult(result, warnings, time.process_time() - start_cpu_s)
