"""Kill a recipe at random times, let it finish, and compare its outputs with an uninterrupted run.

Usage: python -m tests.interrupt KILL_COUNT OUTPUT_DIRECTORY egs/demo/run.sh [OPTION ...]
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

_TIMING_KEYS = {"rtf", "training_cpu_s"}
_COMPARED_PATTERNS = ("*.safetensors", "hyp.txt", "words.ctm")


def read_deterministic_outputs(work_directory):
    """Return the result rows without their timings, and the contents of the models and hypotheses."""
    rows = [
        {key: value for key, value in row.items() if key not in _TIMING_KEYS}
        for row in json.loads((work_directory / "results.json").read_text())
    ]
    file_contents = {
        path.relative_to(work_directory): path.read_bytes()
        for pattern in _COMPARED_PATTERNS
        for path in work_directory.rglob(pattern)
    }
    return sorted(rows, key=lambda row: (row["system"], row["lm"], row["set"])), file_contents


def is_step_running(work_directory):
    """Return whether a step wrote to its log in the last second. Up-to-date steps do not write to it."""
    return any(path.stat().st_mtime > time.time() - 1 for path in work_directory.rglob("log/*.log"))


def run_with_random_kills(command, work_directory, kill_count, max_delay_s):
    """Run the recipe `command` to completion, killing and restarting it up to `kill_count` times.

    Each SIGKILL is sent at most `max_delay_s` after the restarted recipe reaches a step that is not up to
    date. Returns the number of kills, which is below `kill_count` if the recipe finished first.
    """
    rng = random.Random(0)
    for completed_kills in range(kill_count):
        process = subprocess.Popen([*command, "--work", work_directory], start_new_session=True)
        while process.poll() is None and not is_step_running(work_directory):
            time.sleep(0.1)
        try:
            assert process.wait(rng.uniform(0, max_delay_s)) == 0
            return completed_kills
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            time.sleep(1)  # until is_step_running no longer sees the killed step's log
    subprocess.run([*command, "--work", work_directory], check=True)
    return kill_count


def main():
    kill_count = int(sys.argv[1])
    reference_directory = Path(sys.argv[2], "uninterrupted")
    killed_directory = Path(sys.argv[2], "killed")
    command = sys.argv[3:]
    start_time = time.time()
    subprocess.run([*command, "--work", reference_directory], check=True)
    max_delay_s = 1.7 * (time.time() - start_time) / kill_count
    completed_kills = run_with_random_kills(command, killed_directory, kill_count, max_delay_s)
    is_equal = read_deterministic_outputs(reference_directory) == read_deterministic_outputs(killed_directory)
    print(f"Killed {completed_kills} times. The outputs {'are identical' if is_equal else 'DIFFER'}.")
    sys.exit(0 if is_equal else 1)


if __name__ == "__main__":
    main()
