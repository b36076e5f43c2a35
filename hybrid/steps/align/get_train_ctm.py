"""The command that converts alignments to word and phone times, as CTM files and lhotse manifests."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

from hybrid.corpus.ctm import format_ctm_line, make_alignment_item
from hybrid.corpus.utterance import AlignmentItem, Utterance
from hybrid.decoding.word_alignment import WordSegmentation
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.features.pipeline import FeaturePipeline
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.phones import PhoneSet
from hybrid.steps.align.align import AlignmentsArgument, iterate_segmentations

AlignmentTiers = dict[str, list[AlignmentItem]]
"""The timed items of one utterance, under the keys "word" and "phone"."""


def write_train_ctm(
    data_directory: Path, alignment_directory: AlignmentsArgument, output_directory: Path
) -> None:
    """Write `words.ctm`, `phones.ctm` and lhotse manifests for the alignments in `alignment_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        from hybrid.corpus.lhotse_manifests import write_manifests

        phone_set = PhoneSet(TransitionModel.load(alignment_directory).phones)
        frame_shift_s = FeaturePipeline.load(alignment_directory).extractor.frame_shift_s

        def write_ctm_lines(ctm_files: Mapping[str, TextIO]) -> Iterator[tuple[Utterance, AlignmentTiers]]:
            """Write each utterance to `ctm_files` and yield it, so one pass also produces the manifests."""
            segmentations = iterate_segmentations(data_directory, alignment_directory)
            for utterance, segmentation in track_progress(segmentations, "writing"):
                tiers = _make_alignment_tiers(utterance, segmentation, phone_set, frame_shift_s)
                for tier_name, items in tiers.items():
                    ctm_files[tier_name].writelines(format_ctm_line(utterance, item) + "\n" for item in items)
                yield utterance, tiers

        with (
            (staging_directory / "words.ctm").open("w", encoding="utf-8") as word_ctm,
            (staging_directory / "phones.ctm").open("w", encoding="utf-8") as phone_ctm,
        ):
            write_manifests(staging_directory, write_ctm_lines({"word": word_ctm, "phone": phone_ctm}))

    # The manifests contain the audio's paths, which the hash of a data directory may not cover.
    inputs = {
        "data": data_directory,
        "audio_paths": data_directory / "wav.scp",
        "alignments": alignment_directory,
    }
    run_step("get_train_ctm", output_directory, write_outputs, inputs)


def _make_alignment_tiers(
    utterance: Utterance, segmentation: WordSegmentation, phone_set: PhoneSet, frame_shift_s: float
) -> AlignmentTiers:
    """Convert the frame ranges of `segmentation` to timed words and position-independent phones."""
    word_items = [
        make_alignment_item(utterance, word, start, stop, frame_shift_s)
        for word, (start, stop) in zip(utterance.words or (), segmentation.word_frame_ranges, strict=True)
    ]
    phone_names = [phone_set.names[index] for index in phone_set.base_indices[segmentation.phones]]
    boundaries = segmentation.phone_boundaries
    phone_items = [
        make_alignment_item(utterance, phone, start, stop, frame_shift_s)
        for phone, start, stop in zip(phone_names, boundaries[:-1], boundaries[1:], strict=True)
    ]
    return {"word": word_items, "phone": phone_items}
