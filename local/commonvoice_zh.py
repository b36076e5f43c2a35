"""Prepare Common Voice zh-CN: train/, dev/ and test/. Clips with non-Han characters are excluded."""

import csv
from pathlib import Path
from typing import Annotated

from hybrid.cli.main import run_script
from hybrid.core.errors import FileError, HybridError
from hybrid.core.text_io import read_lines, split_words
from hybrid.corpus.datadir import write_data_dir
from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.corpus.unspaced_scripts import HAN_RUN_PATTERN
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.execution.step_cache import run_step

MIN_TRAIN_SPEAKER_COUNT = 50  # train.tsv of the early releases has fewer
SPEAKER_ID_LENGTH = 16  # a prefix of the 128-digit client id


def read_manifest(path: Path) -> list[Utterance]:
    """Return the utterances of the TSV file `path`, with normalized text. Its fields are not quoted."""
    rows = csv.DictReader((line for _, line in read_lines(path)), delimiter="\t", quoting=csv.QUOTE_NONE)
    if not {"client_id", "path", "sentence"} <= set(rows.fieldnames or ()):
        raise FileError(path, 1, "expected the tab-separated columns client_id, path and sentence.")
    text_normalizer = TextNormalizer([])
    utterances = []
    for row in rows:
        audio_path = (path.parent / "clips" / row["path"]).with_suffix(".mp3")
        recording = Recording.from_file(audio_path.stem, audio_path)
        words = text_normalizer(split_words(row["sentence"] or ""))
        utterances.append(Utterance(audio_path.stem, recording, row["client_id"][:SPEAKER_ID_LENGTH], words))
    return utterances


def make_splits(corpus_directory: Path) -> dict[str, list[Utterance]]:
    """Return the official train, dev and test splits, unless train has too few speakers.

    In that case dev and test each get one eighth of the official test speakers, and train gets all other
    speakers of validated.tsv.
    """
    splits = {name: read_manifest(corpus_directory / f"{name}.tsv") for name in ("train", "dev", "test")}
    if len({utterance.speaker for utterance in splits["train"]}) >= MIN_TRAIN_SPEAKER_COUNT:
        return splits
    test_speakers = sorted({utterance.speaker for utterance in splits["test"]})
    speaker_to_split = dict.fromkeys(test_speakers[::8], "dev") | dict.fromkeys(test_speakers[1::8], "test")
    splits = {name: [] for name in splits}
    for utterance in read_manifest(corpus_directory / "validated.tsv"):
        splits[speaker_to_split.get(utterance.speaker, "train")].append(utterance)
    return splits


def has_only_han_text(utterance: Utterance) -> bool:
    """Return whether the transcript of `utterance` is non-empty and consists of Han characters."""
    return HAN_RUN_PATTERN.fullmatch("".join(utterance.words or ())) is not None


def prepare_commonvoice_zh(
    output_directory: Path,
    *,
    corpus: Annotated[Path | None, "the directory that contains clips/ and the .tsv files"] = None,
) -> None:
    """Write the data directories of the Common Voice release in `corpus` to `output_directory`."""
    if corpus is None:
        raise HybridError(
            "--corpus is required: Common Voice can be downloaded only after accepting Mozilla's terms. "
            "Download zh-CN and pass its directory."
        )
    splits = make_splits(corpus / "zh-CN" if (corpus / "zh-CN").is_dir() else corpus)

    def write_outputs(staging_directory: Path) -> None:
        for name, utterances in splits.items():
            write_data_dir(staging_directory / name, list(filter(has_only_han_text, utterances)))

    run_step("prepare_commonvoice_zh", output_directory, write_outputs, {}, {"splits": splits})


if __name__ == "__main__":
    run_script(prepare_commonvoice_zh)
