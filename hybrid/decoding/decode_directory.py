"""The output directory of decoding or rescoring: lattices, hypotheses and result.json."""

import filecmp
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hybrid.core.errors import FileError
from hybrid.core.serialization import load_header
from hybrid.corpus.datadir import KaldiTextTable
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.utterance import Utterance
from hybrid.execution.step_manifest import require_up_to_date
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.lattice.compact_lattice import LatticeArchive
from hybrid.lattice.forward_backward import LatticeScales
from hybrid.lattice.word_lattice import WordLattice
from hybrid.model.asr_model import get_final_lm_directory
from hybrid.model.scoring_parameters import LatticeScoringParameters

RESULT_FILE = "result.json"
HYPOTHESES_FILE = "hyp.txt"
REFERENCES_FILE = "ref.txt"
DIAGNOSIS_DIRECTORY = "diagnosis"
ROBUSTNESS_DIRECTORY = "robustness"
ROBUSTNESS_TABLE_FILE = "grid.json"


def make_relative_paths(base_directory: Path, directories: dict[str, Path]) -> dict[str, str]:
    """Return `directories` relative to `base_directory`, so that a work directory can be moved."""
    return {
        role: os.path.relpath(directory.resolve(), base_directory.resolve())
        for role, directory in directories.items()
    }


class DecodeDirectory:
    """Read access to the output of `hybrid decode` or of a rescoring command.

    Attributes:
        path: The directory.
        result: The contents of result.json.
        input_directories: The absolute paths of "model", "graph", "data" and "lm". The last is the
            n-gram LM whose costs the lattices contain.
    """

    def __init__(self, path: Path) -> None:
        if not (path / RESULT_FILE).exists():
            raise FileError(
                path,
                None,
                f"{RESULT_FILE} is missing. Specify a decode directory, such as exp/tri3/decode_dev.",
            )
        require_up_to_date(path)
        self.path = path
        self.result = load_header(path / RESULT_FILE)
        self.input_directories = {
            role: (path / relative_path).resolve() for role, relative_path in self.result["folders"].items()
        }

    @property
    def has_lattices(self) -> bool:
        """Whether decoding used a graph, and therefore stored lattices."""
        return "readout" in self.result

    @property
    def is_pretrained(self) -> bool:
        """Whether the result depends on a pretrained encoder or a pretrained LM."""
        return self.result["pretrained"]

    @property
    def is_reproducible_per_utterance(self) -> bool:
        """Whether each result depends only on its utterance, the model, its graph and an n-gram LM."""
        return self.has_lattices and not self.result["adapted"] and "neural_share" not in self.result

    def require_ngram_costs(self) -> None:
        """Raise `FileError` if the lattices hold a neural model's costs, which cannot be removed."""
        if "neural_share" in self.result:
            message = (
                f"these lattices are already rescored with a neural model ({self.result['lm']}). "
                "Rescore those that they came from, with the n-gram LM first and the attention model last."
            )
            raise FileError(self.path, None, message)

    def require_decoded_with(self, model_directory: Path) -> None:
        """Raise `FileError` unless the lattices come from the model, graph and final LM of `model_directory`.

        The files are compared by content, so `model_directory` may be a copy.
        """
        self._require_lattices()
        if "neural_share" in self.result:
            message = "its weights were tuned for neural rescoring. Specify a decode without that rescoring."
            raise FileError(self.path, None, message)
        components = (
            ("model", model_directory, ("*.safetensors", "*.onnx")),
            ("graph", model_directory / GRAPH_DIRECTORY, ("graph.*.npy",)),
            ("lm", get_final_lm_directory(model_directory), ("lm.*.npy",)),
        )
        for role, directory, patterns in components:
            names = [path.name for pattern in patterns for path in directory.glob(pattern)]
            names = [name for name in names if not name.startswith("g2p.")]
            equal_names, _, _ = filecmp.cmpfiles(
                directory, self.input_directories[role], names, shallow=False
            )
            if len(equal_names) < len(names):
                raise FileError(
                    self.path,
                    None,
                    f"it was decoded with the {role} {self.input_directories[role]}, which differs from "
                    f"{directory}. Specify a decode of {model_directory}.",
                )

    def _require_lattices(self) -> None:
        if not self.has_lattices:
            raise FileError(
                self.path,
                None,
                "the data was decoded with no graph, so there are no lattices. Decode it with a graph.",
            )

    @cached_property
    def scoring_parameters(self) -> LatticeScoringParameters:
        """The parameters that the lattices were scored with."""
        self._require_lattices()
        return LatticeScoringParameters(**self.result["readout"])

    @cached_property
    def lattices(self) -> LatticeArchive:
        """The stored lattices, by utterance id."""
        self._require_lattices()
        return LatticeArchive(self.path)

    @cached_property
    def vocabulary(self) -> list[str]:
        """The words of the graph, indexed by word id."""
        self._require_lattices()
        return load_header(self.input_directories["graph"] / "lang.json")["words"]

    @cached_property
    def word_lattices(self) -> Mapping[str, WordLattice]:
        """The stored lattices with their vocabulary and tuned scales, by utterance id."""
        return _WordLatticeMapping(
            self.lattices, self.vocabulary, self.scoring_parameters.weights, self.result["frame_shift_s"]
        )

    @cached_property
    def durations_s(self) -> dict[str, float]:
        """The duration of each lattice in seconds, by utterance id. Empty if there are no lattices."""
        if not self.has_lattices:
            return {}
        frame_shift_s = self.result["frame_shift_s"]
        return {utterance_id: lattice.frame_count * frame_shift_s for utterance_id, lattice in self.lattices}

    @cached_property
    def references(self) -> dict[str, tuple[str, ...]]:
        """The reference transcripts as they were scored, after normalization, by utterance id."""
        for path in (self.path / REFERENCES_FILE, self.input_directories["data"] / "text"):
            if path.exists():
                return KaldiTextTable(path).parse_transcripts()
        return {}

    @cached_property
    def speakers(self) -> dict[str, str]:
        """The speaker of each utterance id. Empty if the data has no utt2spk."""
        path = self.input_directories["data"] / "utt2spk"
        return KaldiTextTable(path).values if path.exists() else {}

    @cached_property
    def utterances(self) -> list[Utterance]:
        """The utterances of the data set, with `references` as transcripts. Their audio must still exist."""
        return [
            replace(utterance, words=self.references.get(utterance.id, utterance.words))
            for utterance in load_dataset(self.input_directories["data"])
        ]


class _WordLatticeMapping(Mapping[str, WordLattice]):
    """A read-only mapping that loads each lattice of `archive` when it is accessed."""

    def __init__(
        self, archive: LatticeArchive, vocabulary: list[str], scales: LatticeScales, frame_shift_s: float
    ) -> None:
        self._archive = archive
        self._vocabulary = vocabulary
        self._scales = scales
        self._frame_shift_s = frame_shift_s

    def __getitem__(self, utterance_id: str) -> WordLattice:
        return WordLattice(self._archive[utterance_id], self._vocabulary, self._scales, self._frame_shift_s)

    def __contains__(self, utterance_id: object) -> bool:
        return utterance_id in self._archive.utterance_ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._archive.utterance_ids)

    def __len__(self) -> int:
        return len(self._archive.utterance_ids)


def load_lattices(decode_directory: str | Path) -> Mapping[str, WordLattice]:
    """Open the lattices in `decode_directory`, such as `exp/tri3/decode_test`, by utterance id.

    Each lattice is read when it is accessed, and has the LM weight and word penalty that the directory
    was scored with. Utterances that failed to decode are absent.

    Raises:
        HybridError: The directory has no lattices, or its model or graph has changed since decoding.
    """
    return DecodeDirectory(Path(decode_directory)).word_lattices
