"""Running steps on a Dask cluster, and starting one through a batch scheduler."""

import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask
import distributed
import numpy as np
import pytest
import soundfile

from hybrid.core.errors import FileError, HybridError
from hybrid.execution import parallel_map
from hybrid.execution.dask.client import DaskClient
from hybrid.execution.function_pickling import pickle_function, unpickle_function
from tests.cluster import kill_busy_worker, start_local_cluster


@pytest.fixture(scope="module")
def dask_cluster():
    """A two-worker `LocalCluster` and its value of `--cmd`."""
    with start_local_cluster() as (cluster, cmd):
        yield cluster, cmd


@pytest.fixture(autouse=True)
def _reset_job_count():
    yield
    parallel_map.set_job_count(None)


def assert_files_equal(directory, other_directory, pattern):
    paths = sorted(directory.glob(pattern))
    assert paths
    for path in paths:
        assert path.read_bytes() == (other_directory / path.name).read_bytes(), path


def test_dask_alignment_matches_local_after_worker_is_killed(
    recipe, dask_cluster, run_hybrid, tmp_path, monkeypatch
):
    cluster, cmd = dask_cluster
    monkeypatch.chdir(recipe.work)  # workers must resolve relative paths as the client does
    step_ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        was_killed = pool.submit(kill_busy_worker, cluster, lambda: True, step_ended.is_set)
        try:
            run_hybrid("align-data", "data/train", "data/lang", "exp/tri3", tmp_path / "ali", "--cmd", cmd)
        finally:
            step_ended.set()
    assert was_killed.result()
    assert_files_equal(tmp_path / "ali", recipe.work / "exp/tri3_ali", "alignments.*")
    assert not list((tmp_path / "ali").rglob("*.function"))


def test_dask_decoding_and_rescoring_match_local(recipe, dask_cluster, run_hybrid, tmp_path, monkeypatch):
    _, cmd = dask_cluster
    monkeypatch.chdir(recipe.work)
    for backend, flags in (("local", []), ("dask", ["--cmd", cmd])):
        run_hybrid("decode", "exp/dnn_lfmmi", "data/test", tmp_path / backend, *flags)
        run_hybrid("rescore", tmp_path / backend, "data/lm", tmp_path / f"{backend}_rescored", *flags)
    assert_files_equal(tmp_path / "local", tmp_path / "dask", "words.ctm")
    assert_files_equal(tmp_path / "local_rescored", tmp_path / "dask_rescored", "words.ctm")
    assert json.loads((tmp_path / "dask/result.json").read_text())["lattice_cpu_s"] > 0


def test_dask_client_propagates_worker_error(dask_cluster, tmp_path):
    def raise_file_error(line_number):
        raise FileError(tmp_path, line_number, "invalid line.")

    _, cmd = dask_cluster
    with ExitStack() as exit_stack, pytest.raises(HybridError, match=":7: invalid line"):
        list(DaskClient(cmd, None, tmp_path, exit_stack).map(raise_file_error, [7]))


def test_dask_worker_rereads_piped_audio_in_each_step(dask_cluster, run_hybrid, tmp_path):
    _, cmd = dask_cluster
    (tmp_path / "wav.scp").write_text(f"u cat {tmp_path}/u.wav |\n")
    for duration_s in (1, 2, 3):  # three steps, so that one of the two workers reads the recording twice
        soundfile.write(tmp_path / "u.wav", np.zeros(8000 * duration_s), 8000)
        run_hybrid("make-mfcc", tmp_path, "--cmd", cmd)
        assert len(np.load(tmp_path / "mfcc/features.0.npy")) == 100 * duration_s - 2


def test_pickle_function_stores_shared_large_array_once(tmp_path):
    array = np.arange(300_000.0)
    paths = [
        pickle_function(lambda index, offset=offset: array[index] + offset, tmp_path) for offset in (1, 2)
    ]
    assert [unpickle_function(path)(5) for path in paths] == [6, 7]
    assert len(list(tmp_path.glob("*.npy"))) == 1
    array[5] = 0
    assert unpickle_function(pickle_function(lambda index: array[index], tmp_path))(5) == 0


@pytest.mark.parametrize(
    ("cmd", "expected_message"),
    [("queue.pl", "Use local, slurm"), ("dask://", "Use local"), ("pbs", "needs qsub")],
)
def test_invalid_or_unavailable_cmd_is_rejected(
    recipe, run_hybrid, tmp_path, monkeypatch, cmd, expected_message
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HybridError, match=expected_message):
        run_hybrid(
            "decode", recipe.work / "exp/tri3", recipe.work / "data/test", tmp_path / "decode", "--cmd", cmd
        )


@pytest.fixture
def mock_slurm_directory(tmp_path, monkeypatch):
    """A directory on PATH with mock `sbatch` and `scancel` commands, which run a job as a local process."""
    scripts = {
        "sbatch": 'cp "$1" "$0.job"; setsid bash "$0.job" &>"$0.log" & echo $!',
        "scancel": 'kill -- -"$1"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with dask.config.set({"jobqueue.slurm.interface": "lo"}):
        yield tmp_path


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
def test_slurm_cluster_runs_tasks_and_rejects_unauthenticated_clients(mock_slurm_directory):
    with ExitStack() as exit_stack:
        assert list(DaskClient("slurm", 1, mock_slurm_directory, exit_stack).map(abs, [-1, -2])) == [1, 2]
        job_script = (mock_slurm_directory / "sbatch.job").read_text()
        (port,) = re.findall(r"tls://127.0.0.1:(\d+)", job_script)
        (ca_path,) = re.findall(r"--tls-ca-file (\S+)", job_script)
        # This client trusts the scheduler's certificate, but its own is signed by another authority.
        other_credentials = distributed.Security.temporary().get_tls_config_for_role("client")
        untrusted_security = distributed.Security(
            tls_ca_file=ca_path,
            tls_client_cert=other_credentials["cert"],
            tls_client_key=other_credentials["key"],
        )
        for scheme, security in (("tcp", None), ("tls", untrusted_security)):
            with pytest.raises(OSError):
                distributed.Client(f"{scheme}://127.0.0.1:{port}", timeout=1, security=security)
        key_paths = list((mock_slurm_directory / "hybrid/workers").glob(".dask-jobqueue*"))
        assert key_paths
        assert all(path.stat().st_mode & 0o077 == 0 for path in key_paths)


def test_slurm_submission_error_is_reported(mock_slurm_directory):
    (mock_slurm_directory / "sbatch").write_text("#!/bin/sh\necho 'no such partition' >&2; exit 1\n")
    with ExitStack() as exit_stack, pytest.raises(HybridError, match="no such partition"):
        list(DaskClient("slurm", 1, mock_slurm_directory, exit_stack).map(abs, [1]))
