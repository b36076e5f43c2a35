"""Keeping stored features valid when the audio of their data directory moves."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hybrid.corpus.utterance import Utterance
from hybrid.execution.step_manifest import rewrite_step_output
from hybrid.features.store import hash_audio_segments


def update_feature_headers(
    data_directory: Path, utterances: Sequence[Utterance], previous_sources: Mapping[str, str]
) -> None:
    """Update the hash of the audio paths in the headers of the features in `data_directory`.

    `utterances` has the new paths, and `previous_sources` maps each of them to the old one.
    """
    previous_utterances = []
    for utterance in utterances:
        source = previous_sources.get(utterance.recording.source, utterance.recording.source)
        previous_utterances.append(replace(utterance, recording=replace(utterance.recording, source=source)))
    previous_hash = hash_audio_segments(previous_utterances)
    for header_path in data_directory.glob("*/extractor.json"):
        header = json.loads(header_path.read_bytes())
        if header.get("audio") == previous_hash:
            header["audio"] = hash_audio_segments(utterances)
            text = json.dumps(header, indent=1, ensure_ascii=False) + "\n"
            rewrite_step_output(header_path.parent, header_path.name, text)
