"""Runs and times shell scripts in a temporary directory that is laid out like a Kaldi recipe."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# A child process inherits its parent's peak RSS, so a minimal Python process runs and measures the script.
_LAUNCHER_SOURCE = """
import os, sys
_, status, usage = os.wait4(os.spawnlp(os.P_NOWAIT, "bash", "bash", "-c", sys.argv[1]), 0)
open(".usage", "w").write(f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss / 1024}")
sys.exit(status != 0)
"""


class ResourceUsage(NamedTuple):
    """The CPU time (user and system), peak resident memory and wall-clock time of a script."""

    cpu_s: float
    peak_mb: float
    wall_s: float


@dataclass(frozen=True)
class BenchmarkContext:
    """The directory and the settings that all benchmark tasks share.

    Attributes:
        directory: The current directory of every script. It links to the recipe's work directory as `work`.
        search_minutes: The duration of dev audio that the search tasks decode.
        gmm_sizes: "LEAVES GAUSSIANS" for the `gmm` task.
        system: The model whose scores are searched, relative to `work/exp`.
    """

    directory: Path
    search_minutes: float
    gmm_sizes: str
    system: str

    def set_up_directory(self, work_directory: Path, kaldi_bin: Path, kaldi_root: Path) -> None:
        """Link `work`, `steps` and `utils`, and write a path.sh with `hybrid` and Kaldi's programs."""
        (self.directory / "bin").mkdir()
        (self.directory / "work").symlink_to(work_directory.resolve())
        for name in ("steps", "utils"):
            (self.directory / name).symlink_to((kaldi_root / "egs/wsj/s5" / name).resolve())
        python = shlex.quote(sys.executable)
        programs = shlex.quote(str(kaldi_bin.resolve()))
        wrappers = {
            "python": f'exec {python} "$@"',
            "hybrid": f'exec {python} -P -m hybrid "$@"',
            # OpenFst 1.8 renamed a flag that Kaldi's scripts use.
            "fstproject": f'exec {programs}/fstproject "${{@/#--project_output=true/--project_type=output}}"',
        }
        for name, command in wrappers.items():
            (self.directory / "bin" / name).write_text(f"#!/usr/bin/env bash\n{command}\n")
            (self.directory / "bin" / name).chmod(0o755)
        (self.directory / "path.sh").write_text(
            f"export LC_ALL=C PATH=$PWD/bin:$PWD/utils:{programs}:$PATH\n"
        )

    def run_script(self, script: str, core_count: int = 1) -> ResourceUsage:
        """Run the bash `script` on `core_count` cores, with its output in the file `log`. Exit on failure."""
        cpu_ids = sorted(os.sched_getaffinity(0))[:core_count]
        start_time = time.perf_counter()
        with (self.directory / "log").open("w") as log_file:
            process = subprocess.run(
                [sys.executable, "-S", "-c", _LAUNCHER_SOURCE, f"set -eo pipefail; . ./path.sh\n{script}"],
                cwd=self.directory,
                stdout=log_file,
                stderr=log_file,
                preexec_fn=lambda: os.sched_setaffinity(0, cpu_ids),
            )
        if process.returncode:
            sys.exit(f"This script failed:\n{script}\n{self.read_text('log')[-2000:]}")
        cpu_s, peak_mb = map(float, self.read_text(".usage").split())
        return ResourceUsage(cpu_s, peak_mb, time.perf_counter() - start_time)

    def run_if_missing(self, output_name: str, script: str) -> None:
        """Run the untimed setup `script`, unless an earlier task has already created `output_name`."""
        if not (self.directory / output_name).exists():
            self.run_script(script, core_count=2)

    def read_text(self, filename: str) -> str:
        """Return the contents of `filename` in the benchmark directory."""
        return (self.directory / filename).read_text(errors="replace")

    def measure_wer(self, script: str) -> str:
        """Run `script` and return the percentage from the last `%WER` line of its output."""
        self.run_script(script)
        wer_lines = [line for line in self.read_text("log").splitlines() if "%WER" in line]
        return wer_lines[-1].split()[1]


def print_table_header() -> None:
    """Print the column headings for the rows of `print_comparison`."""
    print(f"{'':34}{'hybrid':>9}{'peer':>12}{'ratio':>11}")


def print_comparison(
    label: str, hybrid_value: float, peer_value: float, note: str = "", unit: str = "s"
) -> None:
    """Print a table row with both values in `unit` and the ratio `peer_value / hybrid_value`."""
    values = f"{hybrid_value:9.2f} {unit:2}{peer_value:9.2f} {unit:2}"
    print(f"{label:34}{values}{peer_value / hybrid_value:7.2f}x  {note}", flush=True)
