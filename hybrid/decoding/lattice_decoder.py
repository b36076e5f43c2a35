"""Lattice generation for batches of utterances, with fMLLR adaptation for SAT models."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.options import define_option, validate_options
from hybrid.core.ragged import Ragged
from hybrid.decoding.speech_scoring import iterate_utterance_scores, transform_speech_runs
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.endpointer import SpeechRuns
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.fmllr_adaptation import FmllrAdapter, alignment_to_posteriors
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.determinize import determinize_lattice
from hybrid.lattice.forward_backward import LatticeScales, PdfPosteriors, compute_pdf_posteriors
from hybrid.model.asr_model import AsrModel
from hybrid.search.beam_search import BeamSearch, SearchOptions
from hybrid.search.k2_engine import K2Engine
from hybrid.search.raw_lattice import Lattice
from hybrid.search.token_passing import BeamSearchConfig

_MIN_POSTERIOR = 0.02  # smaller pdf posteriors are excluded from the fMLLR statistics
_FMLLR_LATTICE_BEAM = 4.0


def parse_search_options(keywords: Mapping[str, Any]) -> SearchOptions:
    """Return the validated search options in the keyword arguments `keywords` of a library call."""
    option_names = [field.name for field in fields(SearchOptions)]
    for name in keywords:
        if name not in option_names:
            raise HybridError(f"{name} is not a search option. Use one of: {', '.join(option_names)}.")
    return validate_options(SearchOptions(**keywords))


def generate_raw_lattice(
    graph: DecodingGraph, beams: BeamSearchConfig, score_chunks: Iterable[np.ndarray]
) -> Lattice | None:
    """Return the state-level lattice of one utterance, or None if no path survives pruning.

    Each of `score_chunks` has log-likelihoods of shape (output_frames, pdf_count).
    """
    search = BeamSearch.get_thread_local()
    search.init_decoding(graph, beams)
    for scores in score_chunks:
        search.advance_decoding(scores)
    return search.get_raw_lattice() if search.has_active_tokens else None


def determinize_raw_lattice(raw_lattice: Lattice, beams: BeamSearchConfig) -> CompactLattice:
    """Determinize `raw_lattice` with the acoustic scale and the lattice beam of the search that made it."""
    return determinize_lattice(raw_lattice, LatticeScales(1 / beams.acoustic_scale), beams.lattice_beam)


@dataclass(frozen=True)
class FmllrDecodingOptions:
    """Options of the decoding passes that estimate a SAT model's fMLLR transforms."""

    fmllr_passes: int = define_option(
        2, "narrow-beam decoding passes that estimate a SAT model's fMLLR transforms", minimum=1
    )
    fmllr_steps: int = define_option(2, "fMLLR updates after each of those passes", minimum=1)
    first_beam: float = define_option(10.0, "beam of the fMLLR passes", minimum=0.1)
    first_max_active: int = define_option(2000, "max-active of the fMLLR passes", minimum=1)


@dataclass(frozen=True)
class LatticeDecoder:
    """Decodes features to raw lattices in parallel threads. `k2_engine` replaces the built-in search."""

    model: AsrModel
    graph: DecodingGraph
    beams: BeamSearchConfig
    fmllr_options: FmllrDecodingOptions = FmllrDecodingOptions()
    k2_engine: K2Engine | None = None

    def decode[Result](
        self,
        utterances: Sequence[SpeechRuns],
        speakers: Sequence[str],
        process_lattice: Callable[[Lattice], Result],
    ) -> Iterator[Result | None]:
        """Yield `process_lattice` of each utterance's raw lattice, or None where no path survived.

        Args:
            utterances: The feature extractor's output for the speech runs of each utterance.
            speakers: The speaker of each utterance, for CMVN and fMLLR.
            process_lattice: Called in the thread that generated the lattice, because raw lattices are
                too large to buffer.
        """
        transformed_utterances = transform_speech_runs(self.transform_features, utterances, speakers)
        return self._decode_speech_runs(transformed_utterances, process_lattice)

    def transform_features(
        self, raw_features: Sequence[np.ndarray], speakers: Sequence[str]
    ) -> list[np.ndarray]:
        """Return the acoustic model's input: `raw_features` after the feature pipeline and any fMLLR."""
        features = self.model.front_end(raw_features, speakers)
        if self.model.first_pass is None:
            return features
        return self._adapt_features(self.model.first_pass, raw_features, speakers, Ragged.from_rows(features))

    def decode_features[Result](
        self, features: Sequence[np.ndarray], process_lattice: Callable[[Lattice], Result]
    ) -> Iterator[Result | None]:
        """Like `decode`, for `features` from `transform_features`. Each utterance is one speech run."""
        utterances = [SpeechRuns([frames], [0], len(frames)) for frames in features]
        return self._decode_speech_runs(utterances, process_lattice)

    def _decode_speech_runs[Result](
        self, utterances: Sequence[SpeechRuns], process_lattice: Callable[[Lattice], Result]
    ) -> Iterator[Result | None]:
        def decode_utterance(runs: SpeechRuns) -> Result | None:
            lattice = self._generate_lattice(iterate_utterance_scores(self.model, runs))
            return None if lattice is None else process_lattice(lattice)

        return map_in_threads(decode_utterance, utterances)

    def _generate_lattice(self, score_chunks: Iterator[np.ndarray]) -> Lattice | None:
        if self.k2_engine:
            return self.k2_engine.decode_lattice(self.graph, self.beams, np.concatenate(list(score_chunks)))
        return generate_raw_lattice(self.graph, self.beams, score_chunks)

    def _adapt_features(
        self,
        first_pass: AsrModel,
        raw_features: Sequence[np.ndarray],
        speakers: Sequence[str],
        unadapted_features: Ragged,
    ) -> list[np.ndarray]:
        """Return `unadapted_features` after per-speaker fMLLR, estimated from lattice posteriors.

        The first pass decodes with the model `first_pass`, and later passes with the SAT model.
        """
        gmm = self.model.acoustic_model
        assert isinstance(gmm, AmDiagGmm)
        transition_model = self.model.transition_model
        options = self.fmllr_options
        narrow_beams = self.beams._replace(
            beam=options.first_beam, max_active=options.first_max_active, lattice_beam=_FMLLR_LATTICE_BEAM
        )
        scales = LatticeScales(1 / narrow_beams.acoustic_scale)

        def compute_posteriors(lattice: Lattice) -> PdfPosteriors:
            return compute_pdf_posteriors(
                lattice, scales, transition_model.transition_id_to_pdf, _MIN_POSTERIOR
            )

        adapter = FmllrAdapter(unadapted_features, speakers)
        empty_posteriors = alignment_to_posteriors(np.empty(0, np.int64))
        model = first_pass
        features = first_pass.front_end(raw_features, speakers)
        for _ in range(options.fmllr_passes):
            decoder = replace(self, model=model, beams=narrow_beams)
            results = decoder.decode_features(features, compute_posteriors)
            posteriors = [result or empty_posteriors for result in results]
            adapter.update_transforms(gmm, transition_model, posteriors, options.fmllr_steps)
            model = self.model
            features = list(adapter.features)
        return features
