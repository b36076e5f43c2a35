"""Estimating pronunciation and silence probabilities from alignments, as Kaldi's get_prons.sh does."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from hybrid.execution.step_cache import run_step
from hybrid.graph.hclg_graph import require_same_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.kaldi.dict_directory import write_dict_directory
from hybrid.lang.lang import Lang
from hybrid.lang.phones import OPTIONAL_SILENCE
from hybrid.steps.align.align import iterate_segmentations


def estimate_pronunciation_probs(
    data_directory: Path,
    lang_directory: Path,
    ali_directory: Path,
    output_directory: Annotated[Path, "the new lang directory, with dict/lexiconp.txt"],
) -> None:
    """Re-estimate the probabilities of `lang_directory` from the alignments in `ali_directory`.

    The transcripts come from `data_directory`, and the new lang is written into `output_directory`. As in
    Kaldi, each word's most probable pronunciation gets probability 1, so that words with several
    pronunciations are not penalized.
    """

    def write_outputs(staging_directory: Path) -> None:
        lang = Lang.load(lang_directory)
        require_same_phones(TransitionModel.load(ali_directory), lang)
        # The lexicon's probabilities serve as prior counts, and the silence probability is add-one smoothed.
        pronunciation_counts = np.exp(-lang.pronunciation_costs.astype(np.float64))
        silence_count = 1
        boundary_count = 2
        for utterance, segmentation in iterate_segmentations(data_directory, ali_directory):
            word_ids = lang.words_to_ids(utterance.words or ())
            for word_id, (start, stop) in zip(word_ids, segmentation.word_phone_ranges, strict=True):
                variants = lang.variants[word_id]
                if len(variants) > 1:
                    aligned_phones = segmentation.phones[start:stop]
                    pronunciation_counts[variants] += [
                        np.array_equal(lang.pronunciations[variant], aligned_phones) for variant in variants
                    ]
            silence_count += int((segmentation.phones[1:-1] == OPTIONAL_SILENCE).sum())
            boundary_count += max(len(segmentation.word_phone_ranges) - 1, 0)
        word_max_counts = np.maximum.reduceat(pronunciation_counts, lang.variants.offsets[1:-1])
        max_counts = word_max_counts[lang.pronunciation_word_ids - 1]
        new_lang = replace(
            lang,
            pronunciation_costs=np.log(max_counts / pronunciation_counts).astype(np.float32),
            silence_probability=silence_count / boundary_count,
        )
        new_lang.save(staging_directory)
        write_dict_directory(staging_directory / "dict", new_lang)

    inputs = {"data": data_directory, "lang": lang_directory, "alignments": ali_directory}
    run_step("get_prons", output_directory, write_outputs, inputs)
