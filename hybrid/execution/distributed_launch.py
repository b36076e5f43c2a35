"""Running a training step on several ranks: torchrun's processes, or one subprocess for each device.

Rank 0 runs the cached step. The other ranks run the same function in temporary directories, and their
outputs are discarded.
"""

import logging
import os
import resource
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

from hybrid.core.errors import HybridError
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import add_remote_cpu_time, get_job_count, set_job_count
from hybrid.execution.step_cache import OutputWriter, run_step
from hybrid.execution.step_key import StepInputs, StepSettings

_WORKER_SCRIPT = """
import pathlib, sys
from hybrid.execution.function_pickling import unpickle_function
from hybrid.core.command_mode import enter_command_mode
from hybrid.core.errors import HybridError
try:
    with enter_command_mode():
        unpickle_function(pathlib.Path(sys.argv[1]))()
except HybridError as error:
    sys.exit(f"another rank: {error}")
except KeyboardInterrupt:
    sys.exit(1)
"""
_WORKER_FAILURE_MESSAGE = "another rank has stopped. Rerun this command to resume training."
_POLL_INTERVAL_S = 1
_SHUTDOWN_TIMEOUT_S = 10
# A rank may spend hours loading or aligning data before its next collective operation.
_PROCESS_GROUP_TIMEOUT = timedelta(hours=12)


def run_training_step(
    name: str,
    output_directory: Path,
    write_outputs: OutputWriter,
    inputs: StepInputs,
    settings: StepSettings,
    device: DeviceOptions,
    *,
    version: int = 1,
    standalone: bool = False,
) -> None:
    """Run a cached step whose `write_outputs` is called on every rank. See `run_step` for the arguments.

    The ranks are torchrun's if it started this process, and otherwise one for each name in `device`.
    The key includes the precision but not the world size, so training can resume with another one.
    """

    def run_rank0_step(write_rank0_outputs: OutputWriter) -> None:
        step_settings = {**settings, "precision": device.precision}
        run_step(
            name,
            output_directory,
            write_rank0_outputs,
            inputs,
            step_settings,
            version=version,
            standalone=standalone,
        )

    def write_with_spawned_workers(staging_directory: Path) -> None:
        is_distributed = len(device.names) > 1
        with _spawn_workers(write_outputs, device, staging_directory) if is_distributed else nullcontext():
            write_outputs(staging_directory)

    set_job_count(get_job_count())  # resets --cmd to local: cluster workers would be idle during training
    if "TORCHELASTIC_RUN_ID" in os.environ:
        _run_under_torchrun(run_rank0_step, write_outputs, device)
    else:
        run_rank0_step(write_with_spawned_workers)


def _run_under_torchrun(
    run_rank0_step: Callable[[OutputWriter], None], write_outputs: OutputWriter, device: DeviceOptions
) -> None:
    """Run the step on rank 0. Other ranks call `write_outputs` only if rank 0 finds the step out of date."""
    has_work = False

    def write_rank0_outputs(staging_directory: Path) -> None:
        nonlocal has_work
        has_work = _broadcast_has_work(True)
        write_outputs(staging_directory)

    with _init_process_group(device, "env://"):
        if int(os.environ["RANK"]) == 0:
            run_rank0_step(write_rank0_outputs)
            if not has_work:
                _broadcast_has_work(False)
        elif _broadcast_has_work(None):
            _run_worker_rank(write_outputs)


def _broadcast_has_work(has_work: bool | None) -> bool:
    """Broadcast `has_work` from rank 0 and return it on every rank. Other ranks pass None."""
    import torch.distributed

    message = [has_work]
    torch.distributed.broadcast_object_list(message)
    return bool(message[0])


@contextmanager
def _init_process_group(device: DeviceOptions, init_method: str) -> Iterator[None]:
    """Join the process group at the rendezvous URL `init_method`, with NCCL on CUDA and Gloo otherwise."""
    import torch.distributed

    from hybrid.execution.torch_device import TorchDevice

    local_device = TorchDevice.from_options(device).device
    if local_device.type == "cuda":
        torch.cuda.set_device(local_device.index or 0)
    backend = "nccl" if local_device.type == "cuda" else "gloo"
    rank = int(os.environ["RANK"])
    world_size = int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group(backend, init_method, _PROCESS_GROUP_TIMEOUT, world_size, rank)
    try:
        yield
    finally:
        # After an exception, destroying an NCCL group would block on the other ranks.
        if backend == "gloo" or sys.exception() is None:
            torch.distributed.destroy_process_group()


def _run_worker_rank(write_outputs: OutputWriter, parent_directory: Path | None = None) -> None:
    """Call `write_outputs` on a temporary directory under `parent_directory`, and discard its outputs."""
    logging.disable(logging.WARNING)  # rank 0 logs the same warnings
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        write_outputs(Path(directory))


def _make_rank_environment(rank: int, world_size: int) -> dict[str, str]:
    """Return the environment variables that torchrun would set for `rank` on a single host.

    Spawned ranks rendezvous through a file and communicate over loopback, which other hosts cannot reach.
    """
    loopback_interface = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "GLOO_SOCKET_IFNAME": loopback_interface,
        "NCCL_SOCKET_IFNAME": loopback_interface,
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
    }


@contextmanager
def _spawn_workers(
    write_outputs: OutputWriter, device: DeviceOptions, staging_directory: Path
) -> Iterator[None]:
    """Run `write_outputs` in a subprocess for each device after the first, and the block as rank 0."""
    from hybrid.execution.function_pickling import pickle_function

    _validate_devices(device)
    world_size = len(device.names)
    with ExitStack() as exit_stack:
        worker_directory = Path(
            exit_stack.enter_context(
                tempfile.TemporaryDirectory(prefix=".", dir=staging_directory.absolute())
            )
        )
        rendezvous_directory = exit_stack.enter_context(tempfile.TemporaryDirectory())
        init_method = f"file://{rendezvous_directory}/rendezvous"

        def run_worker() -> None:
            with _init_process_group(device, init_method):
                _run_worker_rank(write_outputs, worker_directory)

        function_path = pickle_function(run_worker, worker_directory)
        command = [sys.executable, "-P", "-c", _WORKER_SCRIPT, str(function_path)]
        start_cpu_s = _get_children_cpu_time()
        workers = [
            subprocess.Popen(command, env=os.environ | _make_rank_environment(rank, world_size))
            for rank in range(1, world_size)
        ]
        exit_stack.enter_context(_monitor_workers(workers))
        exit_stack.callback(_set_environment, dict(os.environ))
        os.environ.update(_make_rank_environment(0, world_size))
        with _init_process_group(device, init_method):
            yield
        for worker in workers:
            worker.wait()
        add_remote_cpu_time(_get_children_cpu_time() - start_cpu_s)


def _validate_devices(device: DeviceOptions) -> None:
    """Raise HybridError unless the devices are available, and are all CPUs or all distinct GPUs.

    This runs before the rendezvous, at which a failing rank would leave the others blocked.
    """
    from hybrid.execution.torch_device import TorchDevice

    torch_devices = [TorchDevice.from_options(DeviceOptions(name)).device for name in device.names]
    gpu_indices = {torch_device.index for torch_device in torch_devices if torch_device.type == "cuda"}
    if gpu_indices and len(gpu_indices - {None}) < len(torch_devices):
        raise HybridError(f"--device is '{device.device}'. Name different GPUs, such as cuda:0,cuda:1.")


@contextmanager
def _monitor_workers(workers: list[subprocess.Popen]) -> Iterator[None]:
    """Fail if one of `workers` exits with an error during the block, and kill them all on exit.

    Rank 0 may block on a dead rank inside torch, where no exception can interrupt it. A watchdog thread
    then terminates the process after `_SHUTDOWN_TIMEOUT_S`.
    """
    block_exited = threading.Event()

    def has_failed_worker() -> bool:
        return any(worker.poll() for worker in workers)

    def kill_workers() -> None:
        for worker in workers:
            worker.kill()
            worker.wait()

    def run_watchdog() -> None:
        while not block_exited.wait(_POLL_INTERVAL_S):
            if has_failed_worker() and not block_exited.wait(_SHUTDOWN_TIMEOUT_S):
                kill_workers()
                print("error:", _WORKER_FAILURE_MESSAGE, file=sys.stderr, flush=True)
                os._exit(1)

    threading.Thread(target=run_watchdog, daemon=True).start()
    try:
        yield
    except RuntimeError:
        # torch reports a closed connection before the failed worker's exit status is available.
        if not block_exited.wait(_POLL_INTERVAL_S) and has_failed_worker():
            raise HybridError(_WORKER_FAILURE_MESSAGE) from None
        raise
    finally:
        block_exited.set()
        kill_workers()


def _set_environment(variables: dict[str, str]) -> None:
    """Replace this process's environment with `variables`."""
    os.environ.clear()
    os.environ.update(variables)


def _get_children_cpu_time() -> float:
    """Return the user and system CPU seconds of this process's terminated children."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
