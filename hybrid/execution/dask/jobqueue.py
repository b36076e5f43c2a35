"""Starting Dask workers as Slurm, SGE or PBS jobs."""

import logging
import math
import shlex
import shutil
import ssl
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask
import dask_jobqueue
from dask.utils import parse_bytes
from distributed.core import Status
from distributed.security import Security

from hybrid.core.atomic_write import get_cache_directory
from hybrid.core.errors import HybridError
from hybrid.execution.parallel_map import JOB_QUEUES

_DEFAULT_JOB_RESOURCES = {"cores": 1, "processes": 1, "memory": "4GB"}  # for keys unset in jobqueue.yaml
_LOOPBACK_ADDRESS = "127.0.0.1:0"  # keeps Dask's HTTP servers unreachable from other hosts
# Dask counts a job that reaches its time limit as a failure of its shards, so allow more than the default.
_SCHEDULER_CONFIG = {"distributed.scheduler.http.routes": [], "distributed.scheduler.allowed-failures": 10}
# Most of a worker's memory holds the model, so pausing the worker would free none of it.
_DISABLE_MEMORY_PAUSE = "export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False"


class _EofTolerantSecurity(Security):
    """TLS settings under which a peer may close its socket without a `close_notify` alert, as Dask does.

    Otherwise OpenSSL answers with an alert, whose EPIPE error Python 3.14 leaves in the thread's error queue.
    Reads on all other connections of that thread then fail. Dask's framing detects truncated messages.
    """

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _ignore_unexpected_eof(super().get_listen_args(role))

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _ignore_unexpected_eof(super().get_connection_args(role))


def _ignore_unexpected_eof(connection_args: dict[str, Any]) -> dict[str, Any]:
    connection_args["ssl_context"].options |= ssl.OP_IGNORE_UNEXPECTED_EOF
    return connection_args


class JobQueueCluster:
    """A local Dask scheduler whose workers are batch jobs.

    Connections use mutual TLS with temporary keys, so only this run can add workers or submit tasks.

    Args:
        cmd: The batch system, a key of `JOB_QUEUES`.
        job_count: The number of jobs to keep submitted.
        exit_stack: Receives the callbacks that cancel the jobs and close the scheduler.
    """

    def __init__(self, cmd: str, job_count: int, exit_stack: ExitStack) -> None:
        job_queue = JOB_QUEUES[cmd]
        self._submit_program = job_queue.submit_program
        self._job_count = job_count
        self._submit_errors: list[str] = []
        if not shutil.which(self._submit_program):
            raise HybridError(
                f"--cmd {cmd} needs {self._submit_program}, which is not on the PATH. Use a submit host."
            )
        user_config = dask.config.get(f"jobqueue.{cmd}")
        worker_directory = _make_worker_directory()
        self.log_directory = user_config["log-directory"] or str(worker_directory)
        cluster_class = getattr(dask_jobqueue, job_queue.cluster_class_name)
        exit_stack.enter_context(dask.config.set(_SCHEDULER_CONFIG))
        self.cluster = cluster_class(
            **resolve_job_options(cmd, user_config),
            job_cls=_make_error_recording_job_class(cluster_class.job_cls, self._submit_errors),
            job_script_prologue=[*user_config["job-script-prologue"], _DISABLE_MEMORY_PAUSE],
            security=_EofTolerantSecurity.temporary(),
            shared_temp_directory=str(worker_directory),
            log_directory=self.log_directory,
            python=user_config["python"] or f"{shlex.quote(sys.executable)} -P",
            scheduler_options={
                **user_config["scheduler-options"],
                "dashboard": False,
                "dashboard_address": _LOOPBACK_ADDRESS,
            },
            worker_extra_args=[
                *user_config["worker-extra-args"],
                "--no-dashboard",
                "--dashboard-address",
                _LOOPBACK_ADDRESS,
            ],
            silence_logs=logging.CRITICAL,
        )
        exit_stack.enter_context(self.cluster)
        self.resubmit_jobs()

    def resubmit_jobs(self) -> None:
        """Submit jobs up to `job_count`, replacing those that were killed or reached their time limit.

        Raises:
            HybridError: If the batch system has rejected `job_count` submissions.
        """
        if len(self._submit_errors) >= self._job_count:
            message = f"{self._submit_program} rejected the job ({self._submit_errors[0]})."
            raise HybridError(f"{message} Set the job's resources in Dask's jobqueue.yaml.")
        self.cluster.scale(jobs=self._job_count)


def resolve_job_options(cmd: str, user_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the resources and directives of a `cmd` job, given that batch system's jobqueue.yaml section."""
    options: dict[str, Any] = {
        name: user_config[name] or default for name, default in _DEFAULT_JOB_RESOURCES.items()
    }
    if cmd == "sge":
        # dask-jobqueue requests no memory from SGE, which by default also ignores the script's shebang.
        memory_mib = math.ceil(parse_bytes(options["memory"]) / 2**20)
        options["resource_spec"] = user_config["resource-spec"] or f"mem_free={memory_mib}M"
        options["job_extra_directives"] = ["-S /bin/bash", *user_config["job-extra-directives"]]
    return options


def _make_worker_directory() -> Path:
    """Create and return the private directory for the workers' TLS keys and logs."""
    directory = get_cache_directory() / "workers"
    if shlex.quote(str(directory)) != str(directory):  # dask-jobqueue does not quote paths in job scripts
        raise HybridError(
            f"a job script cannot contain the path {directory}. "
            "Set XDG_CACHE_HOME to a shared path without spaces or shell metacharacters."
        )
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def _make_error_recording_job_class(job_class: type, submit_errors: list[str]) -> type:
    """Return a subclass of `job_class` that appends its submission errors to `submit_errors`.

    Jobs are submitted on a background event loop, from which an exception would not reach the caller.
    """

    class ErrorRecordingJob(job_class):
        """A batch job that records a failed submission and closes, instead of raising."""

        async def start(self) -> None:
            try:
                await super().start()
            except RuntimeError as error:
                submit_errors.append(str(error).strip().rpartition("\n")[2])
                self.status = Status.closed

    return ErrorRecordingJob
