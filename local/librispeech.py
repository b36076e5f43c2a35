"""Prepare LibriSpeech: train/, dev/, test/ and any additional test_*/."""

from pathlib import Path
from typing import Annotated

from hybrid.cli.main import run_script
from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.datadir import KaldiTextTable, write_data_dir
from hybrid.corpus.download import download_archive, download_file, run_download_step
from hybrid.corpus.split import split_train_dev
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.execution.step_cache import run_step

LM_RESOURCES_URL = "https://www.openslr.org/resources/11"
LIBRISPEECH_URL = "https://www.openslr.org/resources/12"
MINI_LIBRISPEECH_URL = "https://www.openslr.org/resources/31"
SUBSET_TO_BASE_URL = {
    **dict.fromkeys(["train-clean-100", "train-clean-360", "train-other-500"], LIBRISPEECH_URL),
    **dict.fromkeys(["dev-clean", "dev-other", "test-clean", "test-other"], LIBRISPEECH_URL),
    **dict.fromkeys(["train-clean-5", "dev-clean-2"], MINI_LIBRISPEECH_URL),
}
# The speakers of train-clean-5 that this project holds out when there is no dev or test subset.
HELD_OUT_SPEAKERS = {"dev": {"32", "1737", "3664", "7312"}, "test": {"19", "1867", "2136", "4640", "6848"}}


def read_subset(subset_directory: Path) -> list[Utterance]:
    """Return the utterances of the extracted subset in `subset_directory`."""
    utterances = []
    for transcript_path in sorted(subset_directory.glob("*/*/*.trans.txt")):
        for utterance_id, words in KaldiTextTable(transcript_path).parse_transcripts().items():
            recording = Recording.from_file(utterance_id, transcript_path.with_name(f"{utterance_id}.flac"))
            speaker_id = utterance_id.split("-")[0]
            utterances.append(Utterance(utterance_id, recording, speaker_id, words))
    if not utterances:
        raise FileError(
            subset_directory, None, "no files match SPEAKER/CHAPTER/*.trans.txt. Extract the subset here."
        )
    return utterances


def make_splits(subsets: dict[str, list[Utterance]]) -> dict[str, list[Utterance]]:
    """Assign `subsets`, keyed by LibriSpeech's names, to train, dev, test and additional test splits.

    Test is the first test subset, or else the first dev subset. Dev is the first remaining dev subset, or
    else is held out from train. Without any dev or test subset, both come from `HELD_OUT_SPEAKERS`.
    """
    train_by_id: dict[str, Utterance] = {}  # train-clean-5 overlaps the larger training subsets
    for name, utterances in subsets.items():
        if name.startswith("train"):
            train_by_id |= {utterance.id: utterance for utterance in utterances}
    train = list(train_by_id.values())
    if not train:
        raise HybridError("there is no train-* subset. Add one to --corpus or --subsets.")
    test_names: list[str] = [name for name in ("test-clean", "test-other") if name in subsets]
    dev_names: list[str] = [name for name in ("dev-clean", "dev-other") if name in subsets]
    if "dev-clean-2" in subsets and "dev-clean" not in subsets:  # dev-clean contains dev-clean-2
        dev_names.insert(0, "dev-clean-2")
    if not test_names and not dev_names:
        if "train-clean-5" not in subsets:
            raise HybridError("there is no dev-* or test-* subset. Add one to --corpus or --subsets.")
        return split_by_held_out_speakers(train, subsets["train-clean-5"])
    if not test_names:
        test_names = [dev_names.pop(0)]
    if dev_names:
        dev = subsets[dev_names[0]]
    else:
        train, dev = split_train_dev(train)
    extra_test_splits = {name.replace("-", "_"): subsets[name] for name in test_names[1:]}
    return {"train": train, "dev": dev, "test": subsets[test_names[0]]} | extra_test_splits


def split_by_held_out_speakers(
    train: list[Utterance], train_clean_5: list[Utterance]
) -> dict[str, list[Utterance]]:
    """Return dev and test from `train_clean_5` by `HELD_OUT_SPEAKERS`, and `train` without those speakers."""
    splits = {
        name: [utterance for utterance in train_clean_5 if utterance.speaker in speakers]
        for name, speakers in HELD_OUT_SPEAKERS.items()
    }
    excluded_speakers = HELD_OUT_SPEAKERS["dev"] | HELD_OUT_SPEAKERS["test"]
    splits["train"] = [utterance for utterance in train if utterance.speaker not in excluded_speakers]
    return splits


def find_subsets(corpus_directory: Path, subset_names: list[str]) -> dict[str, Path]:
    """Return the directory of each of `subset_names`, or of every subset that exists if that is empty."""
    if (corpus_directory / "LibriSpeech").is_dir():
        corpus_directory = corpus_directory / "LibriSpeech"
    if not subset_names:
        subset_names = [name for name in SUBSET_TO_BASE_URL if (corpus_directory / name).is_dir()]
    return {name: corpus_directory / name for name in subset_names}


def download_subset(subset_name: str, download_directory: Path) -> Path:
    """Download and extract `subset_name` under `download_directory`. Return the subset's directory."""
    url = f"{SUBSET_TO_BASE_URL[subset_name]}/{subset_name}.tar.gz"
    run_download_step(
        download_directory / subset_name, lambda directory: download_archive(url, directory), url
    )
    return download_directory / subset_name / "LibriSpeech" / subset_name


def prepare_librispeech(
    output_directory: Path,
    *,
    corpus: Annotated[Path | None, "the directory that contains the subsets; downloaded by default"] = None,
    subsets: Annotated[str, "space-separated subset names"] = "",
    language: Annotated[
        str, "space-separated names of lexicon and LM files to download from OpenSLR 11"
    ] = "",
) -> None:
    """Write the data directories of `subsets` to `output_directory`, and `language` files beside it."""
    subset_names = subsets.split()
    unknown_names = set(subset_names) - SUBSET_TO_BASE_URL.keys()
    if unknown_names:
        raise HybridError(
            f"--subsets: LibriSpeech has no subset '{min(unknown_names)}'. "
            f"Use any of: {' '.join(SUBSET_TO_BASE_URL)}."
        )
    if corpus:
        subset_directories = find_subsets(corpus, subset_names)
    else:
        subset_directories = {
            name: download_subset(name, output_directory.with_name("download"))
            for name in subset_names or ["train-clean-5"]
        }
    splits = make_splits({name: read_subset(directory) for name, directory in subset_directories.items()})

    def download_language_files(staging_directory: Path) -> None:
        for filename in language.split():
            download_file(
                f"{LM_RESOURCES_URL}/{filename}",
                staging_directory / filename,
                "Pass local files as --lexicon and --lm.",
            )

    def write_outputs(staging_directory: Path) -> None:
        for name, utterances in splits.items():
            write_data_dir(staging_directory / name, utterances)

    if language:
        run_download_step(output_directory.with_name("language"), download_language_files, language)
    run_step("prepare_librispeech", output_directory, write_outputs, {}, {"splits": splits})


if __name__ == "__main__":
    run_script(prepare_librispeech)
