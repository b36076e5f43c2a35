"""The n-gram LM commands: training, pruning, interpolation, perplexity and compilation."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from hybrid.core.atomic_write import write_json
from hybrid.core.errors import FileError, HybridError
from hybrid.core.options import define_option
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.corpus.special_tokens import UNKNOWN_WORD
from hybrid.execution.step_cache import run_step
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import read_word_list
from hybrid.lang.lm_vocabulary import match_lm_case
from hybrid.lm.arpa import read_arpa, write_arpa
from hybrid.lm.entropy_pruning import prune_ngrams
from hybrid.lm.interpolate import interpolate_models, tune_interpolation_weights
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.lm.ngram import NgramModel
from hybrid.lm.perplexity import compute_perplexity
from hybrid.lm.tokenized_text import TokenizedText

_DEFAULT_THRESHOLD = 1e-7

ArpaFile = Annotated[Path, "an ARPA file"]
LmOutputDirectory = Annotated[Path, "the directory for lm.arpa.gz"]


@dataclass(frozen=True)
class NgramOptions:
    """Options for estimating an n-gram LM."""

    order: int = define_option(3, "n-gram order", minimum=1, less_than=10)


@dataclass(frozen=True)
class LmPruningOptions:
    """Options for entropy pruning of an n-gram LM."""

    threshold: float | None = define_option(
        None,
        "prune n-grams whose removal raises perplexity by less than this fraction: higher is smaller and "
        f"less accurate; auto is {_DEFAULT_THRESHOLD}, or 0 with --ngrams",
        minimum=0,
    )
    ngrams: int | None = define_option(None, "maximum number of n-grams, summed over all orders", minimum=1)


def train_lm_on_text(
    output_directory: LmOutputDirectory,
    *text: Annotated[Path, "files with one sentence per line, plain or .gz"],
    vocabulary: Annotated[Path | None, "a lexicon or word list; by default every word of the text"] = None,
    options: NgramOptions = NgramOptions(),
) -> None:
    """Train a Kneser-Ney LM over `vocabulary` on the `text` files, and write it to `output_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        sentences = TokenizedText.read(*text)
        words = read_word_list(vocabulary) if vocabulary else sentences.words
        if vocabulary and (set(words) - {UNKNOWN_WORD}).isdisjoint(sentences.words):
            message = "no word of the vocabulary occurs in the text. Use the same letter case in both."
            raise FileError(vocabulary, None, message)
        _write_lm(staging_directory, train_kneser_ney(sentences, words, options.order))

    inputs = {"text": text, "vocabulary": vocabulary}
    settings = {"options": options, "file_names": _get_file_names(*text, vocabulary)}
    run_step("lm_train", output_directory, write_outputs, inputs, settings)


def prune_lm(
    lm_path: ArpaFile, output_directory: LmOutputDirectory, *, options: LmPruningOptions = LmPruningOptions()
) -> None:
    """Entropy-prune the LM at `lm_path`, and write the result to `output_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        threshold = options.threshold
        if threshold is None:
            threshold = 0 if options.ngrams else _DEFAULT_THRESHOLD
        _write_lm(staging_directory, prune_ngrams(read_arpa(lm_path), threshold, options.ngrams))

    run_step("lm_prune", output_directory, write_outputs, {"lm": lm_path}, {"options": options})


def interpolate_lms(
    output_directory: LmOutputDirectory,
    *lm: Annotated[Path, "two or more ARPA files"],
    weights: Annotated[str | None, "one interpolation weight per LM, such as 0.7,0.3"] = None,
    dev: Annotated[Path | None, "text with one sentence per line, on which to tune the weights"] = None,
) -> None:
    """Interpolate the ARPA files `lm`, and write lm.arpa.gz and weights.json to `output_directory`.

    The weights are either given in `weights` or tuned on the text `dev`.
    """
    if len(lm) < 2:
        raise HybridError(
            f"interpolation needs at least 2 LMs, but got {len(lm)}. Pass the output directory, then the LMs."
        )
    if (weights is None) == (dev is None):
        raise HybridError("exactly one of --weights and --dev is required.")
    fixed_weights = [] if weights is None else _parse_weights(weights, len(lm))

    def write_outputs(staging_directory: Path) -> None:
        models = [read_arpa(path) for path in lm]
        lm_weights = tune_interpolation_weights(models, TokenizedText.read(dev)) if dev else fixed_weights
        print("weights:", *(f"{weight:.4f}" for weight in lm_weights))
        write_json(staging_directory / "weights.json", lm_weights)
        _write_lm(staging_directory, interpolate_models(models, lm_weights))

    inputs = {"lm": lm, "dev": dev}
    settings = {"weights": fixed_weights, "file_names": _get_file_names(*lm, dev)}
    run_step("lm_interpolate", output_directory, write_outputs, inputs, settings)


def print_perplexity(
    lm_path: ArpaFile, text_path: Annotated[Path, "text with one sentence per line, plain or .gz"]
) -> None:
    """Print the perplexity and OOV rate of the LM at `lm_path` on the text at `text_path`."""
    sentences = TokenizedText.read(text_path)
    print(compute_perplexity(read_arpa(lm_path), sentences))


def _parse_weights(text: str, lm_count: int) -> list[float]:
    """Parse `lm_count` comma-separated positive weights from `text`, and normalize them to sum to one."""
    try:
        weights = [float(field) for field in text.split(",")]
    except ValueError:
        weights = []
    if len(weights) != lm_count or not all(0 < weight < math.inf for weight in weights):
        raise HybridError(f"--weights is '{text}'. Use {lm_count} comma-separated positive numbers.")
    return [weight / sum(weights) for weight in weights]


def _get_file_names(*paths: Path | None) -> list[str | None]:
    """Return the names of `paths` for the step fingerprint, which otherwise counts a repeated input once."""
    return [path.name if path else None for path in paths]


def _write_lm(directory: Path, model: NgramModel) -> None:
    """Write `model` into `directory` as lm.arpa.gz, and print its n-gram counts."""
    write_arpa(directory / "lm.arpa.gz", model)
    print(", ".join(f"{count} {order}-grams" for order, count in enumerate(model.ngram_counts, 1)))


def train_lm(
    data_directory: Annotated[Path, "the data directory with the training transcripts"],
    lang_directory: Annotated[Path, "the lang directory that defines the vocabulary"],
    output_directory: LmOutputDirectory,
    *,
    options: NgramOptions = NgramOptions(),
) -> None:
    """Estimate a Kneser-Ney LM from the transcripts in `data_directory`, and write it to `output_directory`.

    Its vocabulary is that of `lang_directory`.
    """

    def write_outputs(staging_directory: Path) -> None:
        sentences = (utterance.words or () for utterance in read_transcribed_data_dir(data_directory))
        model = train_kneser_ney(sentences, Lang.load(lang_directory).words, options.order)
        write_arpa(staging_directory / "lm.arpa.gz", model)

    inputs = {"data": data_directory, "lang": lang_directory}
    run_step("train_lm", output_directory, write_outputs, inputs, {"options": options})


def compile_lm(
    arpa_path: Path,
    output_directory: Path,
    *,
    lang: Annotated[Path | None, "convert the LM to this lang's letter case, and check the overlap"] = None,
) -> None:
    """Convert the LM at `arpa_path` to memory-mappable arrays in `output_directory`.

    If the lang directory `lang` is given, the words are converted to its letter case.
    """

    def write_outputs(staging_directory: Path) -> None:
        model = read_arpa(arpa_path)
        if lang:
            model = match_lm_case(model, Lang.load(lang))
        model.save(staging_directory)

    inputs = {"lm": arpa_path, "lang": lang}
    run_step("compile_lm", output_directory, write_outputs, inputs)
