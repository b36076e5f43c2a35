"""Train the demo's GMMs on Dask, killing one worker, and fail unless the outputs match a local run.

Usage: demo_on_dask.py LOCAL_WORK_DIRECTORY DASK_WORK_DIRECTORY
"""

import subprocess
import sys
from pathlib import Path

from tests.cluster import kill_busy_worker, start_local_cluster

COMPARED_PATTERNS = ("*/gmm.safetensors", "*_ali/alignments.*", "tri3/**/hyp.txt", "tri3/**/words.ctm")


def run_demo_on_dask(work_directory: Path) -> None:
    """Run the demo through stage 6 on a local Dask cluster. One worker is killed once exp/tri1 exists."""
    with start_local_cluster() as (cluster, cmd):
        process = subprocess.Popen(
            ["egs/demo/run.sh", "--work", work_directory, "--stop-stage", "6", "--cmd", cmd]
        )
        was_killed = kill_busy_worker(
            cluster, (work_directory / "exp/tri1").exists, lambda: process.poll() is not None
        )
        if process.wait():
            sys.exit(f"the demo failed on Dask with exit status {process.returncode}.")
        if not was_killed:
            sys.exit("the demo finished before a busy worker could be killed.")


def compare_outputs(local_directory: Path, dask_directory: Path) -> None:
    """Exit with an error unless the files that match `COMPARED_PATTERNS` are identical in both runs."""
    for pattern in COMPARED_PATTERNS:
        paths = sorted((dask_directory / "exp").glob(pattern))
        if not paths:
            sys.exit(f"no file in {dask_directory / 'exp'} matches {pattern}.")
        for path in paths:
            local_path = local_directory / path.relative_to(dask_directory)
            if path.read_bytes() != local_path.read_bytes():
                sys.exit(f"{path} differs from {local_path}.")


def main() -> None:
    local_directory, dask_directory = map(Path, sys.argv[1:])
    run_demo_on_dask(dask_directory)
    compare_outputs(local_directory, dask_directory)
    print("The demo's GMMs, alignments and hypotheses are identical on Dask.")


if __name__ == "__main__":
    main()
