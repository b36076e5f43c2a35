"""`hybrid lattice`: n-best lists, oracle WER and Graphviz drawings of stored lattices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError
from hybrid.core.options import define_option
from hybrid.decoding.decode_directory import DecodeDirectory, load_lattices

DecodeDirectoryArgument = Annotated[Path, "the output directory of decoding or rescoring"]


@dataclass(frozen=True)
class NbestOptions:
    """Options of `hybrid lattice nbest`."""

    n: int = define_option(10, "maximum hypotheses per utterance", minimum=1)


@dataclass(frozen=True)
class DrawOptions:
    """Options of `hybrid lattice draw`."""

    least_posterior: float = define_option(0.0, "omit arcs with a lower posterior", minimum=0)


def print_nbest(decode_directory: DecodeDirectoryArgument, *, options: NbestOptions = NbestOptions()) -> None:
    """Print the n-best list of each lattice in `decode_directory`, as 'id-rank cost words' lines."""
    for utterance_id, lattice in load_lattices(decode_directory).items():
        for rank, hypothesis in enumerate(lattice.find_nbest(options.n), 1):
            print(f"{utterance_id}-{rank} {hypothesis.cost:.3f}", *hypothesis.words)


def print_oracle_wer(decode_directory: DecodeDirectoryArgument) -> None:
    """Print the oracle WER of the lattices in `decode_directory`, and their depth in arcs per frame."""
    decode = DecodeDirectory(decode_directory)
    lattices = decode.word_lattices
    error_count = 0
    word_count = 0
    arc_frame_count = 0
    frame_count = 0
    for utterance in decode.utterances:
        if utterance.words is None:
            raise FileError(
                decode.input_directories["data"],
                None,
                f"oracle WER needs transcripts, but {utterance.id} has none. Add a 'text' file.",
            )
        word_count += len(utterance.words)
        if utterance.id not in lattices:
            error_count += len(utterance.words)
            continue
        lattice = lattices[utterance.id]
        error_count += lattice.find_oracle_path(utterance.words).error_count
        arc_frame_count += len(lattice.compact_lattice.tids)
        frame_count += lattice.compact_lattice.frame_count
    wer = 100 * error_count / max(word_count, 1)
    depth = arc_frame_count / frame_count
    print(f"%WER {wer:.2f} [ {error_count} / {word_count} ] oracle; depth {depth:.2f}")


def draw_lattice(
    decode_directory: DecodeDirectoryArgument,
    utterance_id: Annotated[str, "an utterance id from hyp.txt"],
    *,
    options: DrawOptions = DrawOptions(),
) -> None:
    """Print the lattice of `utterance_id` in Graphviz's DOT language."""
    lattices = load_lattices(decode_directory)
    if utterance_id not in lattices:
        raise FileError(
            decode_directory,
            None,
            f"there is no lattice for '{utterance_id}'. The utterance ids are in hyp.txt.",
        )
    print(lattices[utterance_id].to_dot(options.least_posterior))
