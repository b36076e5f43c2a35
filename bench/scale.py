"""Time feature extraction, alignment and one epoch on speed-perturbed copies of a recipe's training set."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import soundfile

from hybrid.cli.main import run_script
from hybrid.corpus.audio import read_samples
from hybrid.corpus.datadir import read_transcribed_data_dir, write_data_dir
from hybrid.corpus.utterance import Recording
from hybrid.features.store import FeatureArchive

SPEED_FACTORS = (1.0, 0.9, 1.1, 0.98, 0.92, 1.08, 1.02, 0.94, 1.06, 0.96, 1.04)


def write_perturbed_copies(
    train_directory: Path, copy_count: int, sample_rate: int, output_directory: Path
) -> float:
    """Write a data directory with `copy_count` copies of `train_directory`. Return its duration in hours.

    Each copy's WAV header declares `sample_rate` times a speed factor, so resampling it changes its speed.
    """
    (output_directory / "audio").mkdir(parents=True)
    copies = []
    duration_h = 0.0
    for utterance in read_transcribed_data_dir(train_directory):
        samples = read_samples(utterance, sample_rate).clip(-32768, 32767).astype(np.int16)
        for copy_index in range(copy_count):
            copy_id = f"{copy_index}-{utterance.id}"
            header_rate = round(sample_rate * SPEED_FACTORS[copy_index % len(SPEED_FACTORS)])
            audio_path = output_directory / f"audio/{copy_id}.wav"
            soundfile.write(audio_path, samples, header_rate)
            recording = Recording.from_file(copy_id, audio_path)
            speaker_id = f"{copy_index}-{utterance.speaker}"
            copies.append(
                replace(utterance, id=copy_id, recording=recording, speaker=speaker_id, start_s=0, end_s=None)
            )
            duration_h += len(samples) / header_rate / 3600
    write_data_dir(output_directory, copies)
    return duration_h


def time_command(command_name: str, arguments: list[object], duration_h: float) -> None:
    """Run `hybrid command_name` and print `duration_h`, its wall-clock time, CPU time and peak memory."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-P", "-m", "hybrid", command_name, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"hybrid {command_name} failed.")
    wall_s = time.perf_counter() - start_time
    cpu_s = usage.ru_utime + usage.ru_stime
    peak_gb = usage.ru_maxrss / 2**20
    print(
        f"{command_name:11}{duration_h:6.1f} h{wall_s:7.0f} s{cpu_s:7.0f} CPU s{peak_gb:6.2f} GB", flush=True
    )


def benchmark_scaling(
    work_directory: Annotated[Path, "a recipe's work directory, completed through stage 5"],
    copy_count: Annotated[int, "number of copies of the training set"],
    output_directory: Annotated[Path, "a new directory"],
    *,
    training: Annotated[str, "flags for train-dnn"] = "",
) -> None:
    """Print the resource usage of each step on `copy_count` copies of the training set."""
    train_directory = work_directory / "data/train"
    lang_directory = work_directory / "data/lang"
    data_directory = output_directory / "data"
    alignment_directory = output_directory / "ali"
    sample_rate = FeatureArchive(train_directory, "fbank").feature_options.sample_rate
    assert sample_rate is not None
    duration_h = write_perturbed_copies(train_directory, copy_count, sample_rate, data_directory)
    training_directories = [data_directory, lang_directory, alignment_directory, output_directory / "dnn"]
    commands: dict[str, list[object]] = {
        "make-mfcc": [data_directory, "--sample-rate", sample_rate],
        "make-fbank": [data_directory, "--sample-rate", sample_rate],
        "align-data": [data_directory, lang_directory, work_directory / "exp/tri3", alignment_directory],
        "train-dnn": [*training_directories, "--epochs", 1, *training.split()],
    }
    for command_name, arguments in commands.items():
        time_command(command_name, arguments, duration_h)


if __name__ == "__main__":
    run_script(benchmark_scaling)
