"""Prepare Asterisk's English prompts (Allison Smith, CC BY-SA 3.0): train/, dev/, test/ and lexicon.txt."""

import importlib.util
import logging
import re
import shutil
import subprocess
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import soundfile
from G722 import G722

from hybrid.cli.main import run_script
from hybrid.core.errors import FileError
from hybrid.core.hashing import hash_values
from hybrid.core.text_io import read_lines, write_lines
from hybrid.corpus.datadir import write_data_dir
from hybrid.corpus.download import download_archive, run_download_step
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_key import StepInputs
from hybrid.lang.lexicon import read_lexicon

URL = "https://downloads.asterisk.org/pub/telephony/sounds/releases/asterisk-core-sounds-en-g722-1.6.1.tar.gz"
DEBIAN_PACKAGES = ["asterisk-core-sounds-en", "asterisk-core-sounds-en-g722"]
SAMPLE_RATE = 16000
G722_BIT_RATE = 64000
SPEAKER_ID = "allison"

DIGIT_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# Text normalization of the symbols, numbers, abbreviations and typos in the prompt list.
SPOKEN_FORMS = {
    "*": "star",
    "#": "pound",
    "500": "five hundred",
    "600": "six hundred",
    "28.8": "twenty eight point eight",
    "www.asterisk.org": "w w w dot asterisk dot org",
    "a.m": "a m",
    "p.m": "p m",
    "h.323": "h three two three",
    "3d": "three d",
    "iax": "i a x",
    "ivr": "i v r",
    "mgcp": "m g c p",
    "pbx": "p b x",
    "usb": "u s b",
    "de-activated": "deactivated",
    "un-indentified": "unidentified",
    "exclaimation-point": "exclamation point",
    "fourtieth": "fortieth",
    "represenatives": "representatives",
    "umute": "unmute",
    "witheld": "withheld",
}
# Model-written pronunciations of the words that CMUdict lacks.
EXTRA_LEXICON_PATH = Path(__file__).with_name("asterisk_lexicon.txt")

logger = logging.getLogger("hybrid.asterisk")


class Prompt(NamedTuple):
    """A prompt's G.722 or WAV file and its normalized transcript."""

    audio_path: Path
    words: tuple[str, ...]


def normalize_prompt(text: str) -> tuple[str, ...]:
    """Return the spoken words of the prompt `text`, in lower case and without bracketed annotations."""
    text = re.sub(r"\[.*?\]|\(.*?\)|<.*?>", " ", text.lower())
    words = []
    for token in re.findall(r"[*#]|\w+(?:[-.']\w+)*", text):
        if token in SPOKEN_FORMS:
            words += SPOKEN_FORMS[token].split()
        elif token.isdecimal():
            words += [DIGIT_WORDS[int(digit)] for digit in token]
        else:
            words += token.split("-")
    return tuple(words)


def download_corpus(directory: Path) -> None:
    """Download the prompts to `directory` with apt, or from `URL` if apt fails."""
    try:
        download_with_apt(directory)
    except subprocess.CalledProcessError as error:
        logger.info("apt could not download the prompts: %s %s", error, error.stderr)
        download_archive(URL, directory)
    except OSError as error:
        logger.info("apt could not download the prompts: %s", error)
        download_archive(URL, directory)


def download_with_apt(directory: Path) -> None:
    """Extract `DEBIAN_PACKAGES` into `directory`.

    apt uses temporary package lists and a temporary cache, so it needs no root and changes no system state.
    """
    apt_directory = (directory / "apt").absolute()
    (apt_directory / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    apt_command = ["apt-get", "-q", "-o", f"Dir::State::lists={apt_directory}/lists"]
    apt_command += ["-o", f"Dir::Cache={apt_directory}/cache"]
    try:
        # The exit status is ignored, because one unreachable source does not prevent the download.
        subprocess.run([*apt_command, "update"], capture_output=True)
        subprocess.run(
            [*apt_command, "download", *DEBIAN_PACKAGES],
            cwd=apt_directory,
            check=True,
            capture_output=True,
            text=True,
        )
        for package_path in apt_directory.glob("*.deb"):
            subprocess.run(
                ["dpkg-deb", "-x", package_path, directory], check=True, capture_output=True, text=True
            )
    finally:
        shutil.rmtree(apt_directory)


def find_prompts(corpus_directory: Path) -> dict[str, Prompt]:
    """Return the prompts that have both an audio file and at least one word, by utterance id."""
    transcript_path = next(corpus_directory.rglob("core-sounds-en.txt*"), None)
    # The file of one top-level prompt identifies the audio directory and the format. G.722 is preferred.
    example_path = next(
        (path for suffix in ("g722", "wav") for path in corpus_directory.rglob(f"activated.{suffix}")), None
    )
    if transcript_path is None or example_path is None:
        raise FileError(
            corpus_directory,
            None,
            "core-sounds-en.txt or the G.722 or WAV prompts are missing. "
            "Set --corpus to the extracted archive.",
        )
    prompts = {}
    for _, line in read_lines(transcript_path):
        if not line.startswith(";"):
            name, _, text = line.partition(":")
            audio_path = example_path.parent / f"{name}{example_path.suffix}"
            prompts[name.replace("/", "_")] = Prompt(audio_path, normalize_prompt(text))
    return {
        utterance_id: prompt
        for utterance_id, prompt in prompts.items()
        if prompt.words and prompt.audio_path.exists()
    }


def assign_split(words: tuple[str, ...]) -> str:
    """Return "train", "dev" or "test" (4:1:1) by the hash of `words`, so equal transcripts share a split."""
    return {0: "test", 1: "dev"}.get(int(hash_values(words), 16) % 6, "train")


def write_lexicon(path: Path, vocabulary: set[str]) -> None:
    """Write the pronunciations of `vocabulary` from PocketSphinx's CMUdict and `EXTRA_LEXICON_PATH`."""
    package = importlib.util.find_spec("pocketsphinx")
    assert package and package.origin
    cmudict_path = Path(package.origin).parent / "model" / "en-us" / "cmudict-en-us.dict"
    all_entries = read_lexicon(cmudict_path) + read_lexicon(EXTRA_LEXICON_PATH)
    entries = sorted({entry for entry in all_entries if entry.word in vocabulary})
    write_lines(path, (" ".join([entry.word, *entry.phones]) for entry in entries))


def prepare_asterisk(
    output_directory: Path,
    *,
    corpus: Annotated[Path | None, "the extracted archive; downloaded by default"] = None,
) -> None:
    """Write the data directories, lexicon and decoded G.722 audio of `corpus` to `output_directory`."""
    if corpus is None:
        corpus = output_directory.with_name("download")
        run_download_step(corpus, download_corpus, DEBIAN_PACKAGES)
    prompts = find_prompts(corpus)

    def write_outputs(staging_directory: Path) -> None:
        (staging_directory / "wav").mkdir(exist_ok=True)
        splits: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
        for utterance_id, (audio_path, words) in prompts.items():
            if audio_path.suffix == ".g722":
                samples = np.array(G722(SAMPLE_RATE, G722_BIT_RATE).decode(audio_path.read_bytes()), np.int16)
                soundfile.write(staging_directory / "wav" / f"{utterance_id}.wav", samples, SAMPLE_RATE)
                audio_path = output_directory / "wav" / f"{utterance_id}.wav"
            recording = Recording.from_file(utterance_id, audio_path)
            splits[assign_split(words)].append(Utterance(utterance_id, recording, SPEAKER_ID, words))
        for name, utterances in splits.items():
            write_data_dir(staging_directory / name, utterances)
        vocabulary = {word for prompt in prompts.values() for word in prompt.words}
        write_lexicon(staging_directory / "lexicon.txt", vocabulary)

    inputs: StepInputs = {
        "lexicon": EXTRA_LEXICON_PATH,
        "audio": [prompt.audio_path for prompt in prompts.values()],
    }
    settings = {"prompts": prompts, "output_directory": output_directory.absolute()}
    run_step("prepare_asterisk", output_directory, write_outputs, inputs, settings)


if __name__ == "__main__":
    run_script(prepare_asterisk)
