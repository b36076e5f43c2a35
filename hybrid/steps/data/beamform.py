"""The command that beamforms a dataset of microphone-array recordings to a single channel."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import soundfile

from hybrid.core.errors import report_failures
from hybrid.core.hashing import hash_values
from hybrid.core.options import define_option
from hybrid.corpus.audio import AudioError, iterate_audio_files
from hybrid.corpus.datadir import write_data_dir
from hybrid.corpus.dataset_identity import describe_utterances
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.segmentation import read_multichannel_segments
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.execution.parallel_map import map_in_threads
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_key import StepInputs
from hybrid.features.enhancement.beamforming import BeamformingMethod, apply_beamforming


@dataclass(frozen=True)
class BeamformingOptions:
    """Options of microphone-array beamforming."""

    method: BeamformingMethod = define_option("mvdr", "beamformer; mvdr also suppresses directional noise")


def beamform_data(
    data_path: Annotated[Path, "a dataset whose audio files have one channel per microphone"],
    output_directory: Annotated[Path, "the data directory to write, including the beamformed audio"],
    *,
    options: BeamformingOptions = BeamformingOptions(),
) -> None:
    """Beamform each utterance of `data_path`, and write a data directory with one WAV file per utterance."""
    utterances = load_dataset(data_path)

    def write_outputs(staging_directory: Path) -> None:
        failures: dict[str, str] = {}
        (staging_directory / "audio").mkdir(exist_ok=True)

        def beamform_utterance(utterance: Utterance) -> Utterance | None:
            relative_path = f"audio/{hash_values(utterance.id)}.wav"  # An id may be an invalid file name.
            try:
                _write_beamformed_audio(utterance, staging_directory / relative_path, options.method)
            except AudioError as error:
                failures[utterance.id] = str(error)
                (staging_directory / relative_path).unlink(missing_ok=True)
                return None
            recording = Recording.from_file(utterance.id, output_directory / relative_path)
            return replace(utterance, recording=recording, start_s=0.0, end_s=None)

        results = track_progress(
            map_in_threads(beamform_utterance, utterances), "beamforming", len(utterances)
        )
        beamformed_utterances = [utterance for utterance in results if utterance is not None]
        report_failures(failures, len(utterances), "beamform")
        write_data_dir(staging_directory, beamformed_utterances)

    inputs: StepInputs = {"data": data_path, "audio": list(iterate_audio_files(utterances))}
    settings = {
        "options": options,
        "utterances": describe_utterances(utterances),
        "output_directory": output_directory.absolute(),
    }
    run_step("beamform", output_directory, write_outputs, inputs, settings, standalone=True)


def _write_beamformed_audio(utterance: Utterance, output_path: Path, method: BeamformingMethod) -> None:
    """Write the beamformed `utterance` to `output_path`.

    The `method` beamformer is estimated separately for each segment from `read_multichannel_segments`.
    """
    beamformed_segments = []
    for segment, sample_rate in read_multichannel_segments(utterance):
        if segment.samples.shape[1] == 1 or utterance.recording.channel is not None:
            raise AudioError(
                f"only one channel of {utterance.recording.source} is available. "
                "Use audio files with one channel per microphone."
            )
        beamformed_segments.append(apply_beamforming(segment.samples, sample_rate, method))
    soundfile.write(output_path, np.concatenate(beamformed_segments), sample_rate, "FLOAT")
