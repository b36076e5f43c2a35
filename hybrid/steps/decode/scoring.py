"""The command-line arguments and the lattice scoring that the decoding and rescoring steps share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from hybrid.core.errors import HybridError
from hybrid.core.options import apply_overrides
from hybrid.core.serialization import save_header
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.decode_directory import RESULT_FILE, DecodeDirectory
from hybrid.decoding.lattice_scoring import LatticeScorer, LatticeScoringOptions
from hybrid.hmm.transition_model import TransitionModel
from hybrid.model.scoring_parameters import LatticeScoringParameters

DecodeDirectoryArgument = Annotated[Path, "the output directory of decoding or of n-gram rescoring"]
RescoringOutputArgument = Annotated[Path, "output directory for the rescored lattices and their hypotheses"]
TuneFlag = Annotated[
    bool, "tune the LM weight, word penalty and confidence calibration on this data; for dev sets only"
]
WeightsFromFlag = Annotated[Path | None, "use the parameters tuned in this decode directory instead"]


class ScoringRequest(NamedTuple):
    """The command-line flags that select the lattice scoring parameters."""

    tune: bool
    weights_from: Path | None
    options: LatticeScoringOptions

    def resolve_parameters(self, defaults: LatticeScoringParameters) -> LatticeScoringParameters:
        """Return the parameters stored in `weights_from`, or else `defaults`, overridden by `options`."""
        parameters = DecodeDirectory(self.weights_from).scoring_parameters if self.weights_from else defaults
        return apply_overrides(parameters, self.options)


def require_references(utterances: Sequence[Utterance]) -> None:
    """Raise `HybridError` if none of `utterances` has a transcript to tune on."""
    if not any(utterance.words for utterance in utterances):
        raise HybridError("--tune needs transcripts. Add a 'text' file to the data, or omit the flag.")


def finish_rescoring(
    staging_directory: Path,
    source: DecodeDirectory,
    rescoring_cpu_s: float,
    request: ScoringRequest,
    metadata: dict[str, Any],
) -> None:
    """Score the rescored lattices in `staging_directory`, and write result.json there.

    Args:
        staging_directory: Contains the rescored lattices.
        source: The decode directory that was rescored.
        rescoring_cpu_s: The CPU seconds of rescoring, which are added to those of `source`.
        request: Selects the scoring parameters. The defaults are those of `source`.
        metadata: Entries that replace or extend the result.json of `source`.
    """
    transition_model = TransitionModel.load(source.input_directories["model"])
    scorer = LatticeScorer(
        source.utterances, source.vocabulary, transition_model, source.result["frame_shift_s"]
    )
    if request.tune:
        require_references(source.utterances)
    parameters = request.resolve_parameters(source.scoring_parameters)
    scoring_metadata, scoring_cpu_s = scorer.score_lattices(staging_directory, parameters, request.tune)
    timings = {
        "lattice_cpu_s": round(source.result["lattice_cpu_s"] + rescoring_cpu_s, 3),
        "reading_cpu_s": round(scoring_cpu_s, 3),
    }
    save_header(staging_directory / RESULT_FILE, **(source.result | metadata | timings | scoring_metadata))


def print_wer(decode_directory: Path) -> None:
    """Print the %WER line of `decode_directory` with its path, if the data had references."""
    wer_path = decode_directory / "wer.txt"
    if wer_path.exists():
        print(wer_path.read_text().splitlines()[0], decode_directory)
