"""Connecting the parallel maps to the cluster that `--cmd` names, for the duration of a step."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hybrid.core.errors import require_extra
from hybrid.execution.parallel_map import LOCAL_CMD, ClusterClient, get_job_settings, register_cluster_client


@contextmanager
def use_cluster(shared_directory: Path) -> Iterator[None]:
    """Within the block, run `map_shards` and `map_batches` on the cluster, unless `--cmd` is local.

    The client starts at the first map and is closed on exit. Workers must be able to read `shared_directory`.
    """

    @functools.cache
    def start_client() -> ClusterClient:
        with require_extra("cluster"):
            from hybrid.execution.dask.client import DaskClient

            settings = get_job_settings()
            return DaskClient(settings.cmd, settings.job_count, shared_directory, exit_stack)

    if get_job_settings().cmd == LOCAL_CMD:
        yield
        return
    with ExitStack() as exit_stack, register_cluster_client(start_client):
        yield
