"""Prepare CMU's AN4 corpus: train/, test/, lexicon.txt and lm.arpa."""

import re
import shutil
from pathlib import Path
from typing import Annotated

from hybrid.cli.main import run_script
from hybrid.core.errors import FileError
from hybrid.core.text_io import read_lines
from hybrid.corpus.datadir import split_transcript, write_data_dir
from hybrid.corpus.download import download_archive, run_download_step
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.execution.step_cache import run_step

URL = "https://github.com/cmusphinx/an4/archive/HEAD.tar.gz"
TRANSCRIPT_PATTERN = re.compile(r"(?P<text>.*?)\s*\((?P<stem>\S+)\)")


def read_split(corpus_directory: Path, split_name: str) -> list[Utterance]:
    """Return the utterances of "train" or "test". The speaker id is the name of the audio's directory."""
    audio_paths = {
        path.stem: path for path in (corpus_directory / "wav").rglob("*") if path.suffix in (".wav", ".sph")
    }
    transcript_path = corpus_directory / "etc" / f"an4_{split_name}.transcription"
    utterances = []
    for line_number, line in read_lines(transcript_path):
        match = TRANSCRIPT_PATTERN.fullmatch(line)
        if not match or match["stem"] not in audio_paths:
            raise FileError(
                transcript_path, line_number, "expected 'WORDS (id)', with id.wav or id.sph under wav/."
            )
        audio_path = audio_paths[match["stem"]].absolute()
        speaker_id = audio_path.parent.name
        utterance_id = f"{speaker_id}-{audio_path.stem}"
        recording = Recording.from_file(utterance_id, audio_path)
        utterances.append(Utterance(utterance_id, recording, speaker_id, split_transcript(match["text"])))
    return utterances


def prepare_an4(
    output_directory: Path,
    *,
    corpus: Annotated[Path | None, "the directory that contains etc/ and wav/; downloaded by default"] = None,
) -> None:
    """Write the data directories, lexicon and LM of the AN4 release in `corpus` to `output_directory`."""
    if corpus is None:
        download_directory = output_directory.with_name("download")
        run_download_step(download_directory, lambda directory: download_archive(URL, directory), URL)
        corpus = next(download_directory.glob("an4*"))
    etc_directory = corpus / "etc"
    if not (etc_directory / "an4.dic").exists():
        raise FileError(
            corpus, None, "etc/an4.dic is missing. Set --corpus to the directory that contains etc/ and wav/."
        )
    splits = {name: read_split(corpus, name) for name in ("train", "test")}

    def write_outputs(staging_directory: Path) -> None:
        for name, utterances in splits.items():
            write_data_dir(staging_directory / name, utterances)
        shutil.copyfile(etc_directory / "an4.dic", staging_directory / "lexicon.txt")
        lm_path = etc_directory / "an4.ug.lm"  # the LM's name in the SPHERE release
        if not lm_path.exists():
            lm_path = etc_directory / "an4.lm"
        shutil.copyfile(lm_path, staging_directory / "lm.arpa")

    run_step("prepare_an4", output_directory, write_outputs, {"etc": etc_directory}, {"splits": splits})


if __name__ == "__main__":
    run_script(prepare_an4)
