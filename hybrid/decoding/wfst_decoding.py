"""WFST decoding of a data set: lattice generation followed by lattice scoring."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid.corpus.utterance import Utterance
from hybrid.decoding.batch import BatchDecoder, DatasetDecoder
from hybrid.decoding.lattice_decoder import FmllrDecodingOptions, LatticeDecoder
from hybrid.decoding.lattice_scoring import LatticeScorer
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.word_alignment import make_silence_lattice
from hybrid.execution.parallel_map import PerProcessLazyValue
from hybrid.features.endpointer import SpeechRuns
from hybrid.lattice.compact_lattice import CompactLattice, write_lattices
from hybrid.model.asr_model import BIG_LM_DIRECTORY
from hybrid.model.scoring_parameters import LatticeScoringParameters
from hybrid.nnet.options import SelfTrainingOptions
from hybrid.search.k2_engine import K2Engine


@dataclass(frozen=True)
class WfstDatasetDecoder:
    """Decodes a data set with a graph. It is pickled for cluster workers, which each load `pipeline`.

    If `first_pass_directory` names a decode of the same data, the network is adapted to each speaker.
    """

    pipeline: PerProcessLazyValue[DecodingPipeline]
    fmllr_options: FmllrDecodingOptions
    first_pass_directory: Path | None
    self_training_options: SelfTrainingOptions
    k2_engine: K2Engine | None

    def decode_and_score(
        self,
        utterances: Sequence[Utterance],
        data_directory: Path,
        output_directory: Path,
        parameters: LatticeScoringParameters,
        tune: bool,
    ) -> dict[str, Any]:
        """Write the lattices and hypotheses of `utterances`, and return entries of result.json.

        Cached features are read from `data_directory`. The lattices are scored with `parameters`, which
        are first fitted to the references if `tune` is true.
        """
        pipeline = self.pipeline.get()
        model = pipeline.model
        decoder = DatasetDecoder(model, self._make_batch_decoder)
        by_speaker = self.first_pass_directory is not None
        write_lattices(output_directory, decoder.decode_utterances(utterances, data_directory, by_speaker))
        scorer = LatticeScorer(utterances, pipeline.lang.words, model.transition_model, model.frame_shift_s)
        scoring_metadata, scoring_cpu_s = scorer.score_lattices(output_directory, parameters, tune)
        return {
            **decoder.metadata,
            "lm": BIG_LM_DIRECTORY if pipeline.rescorer else "first_pass",
            "beams": pipeline.beams._asdict(),
            **scoring_metadata,
            "reading_cpu_s": round(scoring_cpu_s, 3),
        }

    def _make_batch_decoder(self) -> BatchDecoder[CompactLattice]:
        pipeline = self.pipeline.get()
        adapter = None
        if self.first_pass_directory:
            from hybrid.decoding.speaker_adaptation import SpeakerAdapter

            adapter = SpeakerAdapter(
                pipeline.model, pipeline.lang, self.first_pass_directory, self.self_training_options
            )

        def decode_batch(
            batch: Sequence[Utterance], speech_runs: list[SpeechRuns]
        ) -> Iterator[CompactLattice | None]:
            model = adapter.adapt_model(batch, speech_runs) if adapter else pipeline.model
            decoder = LatticeDecoder(
                model, pipeline.graph, pipeline.beams, self.fmllr_options, self.k2_engine
            )
            speakers = [utterance.speaker for utterance in batch]
            return decoder.decode(speech_runs, speakers, pipeline.make_word_lattice)

        def remove_words(word_lattice: CompactLattice) -> CompactLattice:
            return make_silence_lattice(word_lattice.frame_count, pipeline.model.transition_model)

        return BatchDecoder(pipeline.model, decode_batch, remove_words, self._get_cpu_time)

    def _get_cpu_time(self) -> float:
        """Return the CPU seconds of this process and of the k2 worker."""
        return time.process_time() + (self.k2_engine.worker_cpu_s if self.k2_engine else 0)
