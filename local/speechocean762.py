"""Prepare speechocean762: train/, dev/, test/ and lexicon.txt. Dev is every fifth official test speaker."""

from pathlib import Path
from typing import Annotated

from hybrid.cli.main import run_script
from hybrid.core.errors import FileError
from hybrid.core.text_io import write_lines
from hybrid.corpus.datadir import KaldiTextTable, write_data_dir
from hybrid.corpus.download import download_archive, run_download_step
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.execution.step_cache import run_step
from hybrid.lang.lexicon import read_lexicon

URL = "https://www.openslr.org/resources/101/speechocean762.tar.gz"


def read_split(corpus_directory: Path, split_name: str) -> list[Utterance]:
    """Return the utterances of "train" or "test". The paths in wav.scp are relative to `corpus_directory`."""
    wav_scp = KaldiTextTable(corpus_directory / split_name / "wav.scp")
    text = KaldiTextTable(corpus_directory / split_name / "text")
    utt2spk = KaldiTextTable(corpus_directory / split_name / "utt2spk")
    text.require_keys_in(wav_scp)
    text.require_keys_in(utt2spk)
    utterances = []
    for utterance_id, words in text.parse_transcripts().items():
        recording = Recording.from_file(utterance_id, corpus_directory / wav_scp.values[utterance_id])
        utterances.append(Utterance(utterance_id, recording, utt2spk.values[utterance_id], words))
    return utterances


def write_lexicon_without_stress(input_path: Path, output_path: Path) -> None:
    """Copy the lexicon `input_path` to `output_path`, sorted and without the phones' stress digits."""
    lines = {
        " ".join([entry.word, *(phone.rstrip("012") for phone in entry.phones)])
        for entry in read_lexicon(input_path)
    }
    write_lines(output_path, sorted(lines))


def prepare_speechocean762(
    output_directory: Path,
    *,
    corpus: Annotated[
        Path | None, "the directory that contains WAVE/, train/, test/ and resource/; downloaded by default"
    ] = None,
) -> None:
    """Write the data directories and the lexicon of `corpus` to `output_directory`."""
    if corpus is None:
        download_directory = output_directory.with_name("download")
        run_download_step(download_directory, lambda directory: download_archive(URL, directory), URL)
        corpus = download_directory / "speechocean762"
    lexicon_path = corpus / "resource" / "lexicon.txt"
    if not lexicon_path.exists():
        raise FileError(
            corpus,
            None,
            "resource/lexicon.txt is missing. Set --corpus to the directory that contains WAVE/.",
        )
    official_test = read_split(corpus, "test")
    dev_speakers = sorted({utterance.speaker for utterance in official_test})[::5]
    splits = {
        "train": read_split(corpus, "train"),
        "dev": [utterance for utterance in official_test if utterance.speaker in dev_speakers],
        "test": [utterance for utterance in official_test if utterance.speaker not in dev_speakers],
    }

    def write_outputs(staging_directory: Path) -> None:
        for name, utterances in splits.items():
            write_data_dir(staging_directory / name, utterances)
        write_lexicon_without_stress(lexicon_path, staging_directory / "lexicon.txt")

    run_step(
        "prepare_speechocean762",
        output_directory,
        write_outputs,
        {"lexicon": lexicon_path},
        {"splits": splits},
    )


if __name__ == "__main__":
    run_script(prepare_speechocean762)
