"""Reading JSON manifests with one object for each utterance, as NeMo and Hugging Face datasets write them."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from hybrid.core.errors import FileError
from hybrid.core.text_io import iterate_byte_blocks, read_lines, read_text
from hybrid.corpus.datadir import ErrorHandler
from hybrid.corpus.manifest_columns import identify_columns
from hybrid.corpus.manifest_rows import ManifestTable, convert_rows
from hybrid.corpus.utterance import Utterance

_AUDIO_KEY_PATTERN = re.compile(rb'"(audio\w*|wav\w*|path|file_?(name|path)?)"\s*:')
_DETECTION_BYTES = 1 << 16


def _read_head(path: Path) -> bytes:
    with closing(iterate_byte_blocks(path, _DETECTION_BYTES)) as blocks:
        return next(blocks, b"")


def has_audio_key(path: Path) -> bool:
    """Return whether the start of the JSON file `path` has a key that names an audio file."""
    return bool(_AUDIO_KEY_PATTERN.search(_read_head(path)))


def is_lhotse_json(path: Path) -> bool:
    """Return whether the start of the JSON file `path` has the keys of lhotse's manifests."""
    head = _read_head(path)
    if b'"sources"' in head and b'"sampling_rate"' in head:  # recordings, or cuts with theirs
        return True
    is_supervision = (
        b'"recording_id"' in head and b'"duration"' in head and not _AUDIO_KEY_PATTERN.search(head)
    )
    return is_supervision or b'"supervisions"' in head


def read_json_manifest(path: Path, on_error: ErrorHandler) -> list[Utterance]:
    """Return the utterances of `path`, sorted by id. Invalid entries are passed to `on_error`.

    The file is JSON Lines, an array of objects, or an object of objects by id. Keys are matched as the column
    names of a CSV file are, and `{"audio": {"path": ...}}` has the key `audio.path`.
    """
    records = {}
    for line_number, value in _iterate_values(path, on_error):
        if isinstance(value, dict):
            records[line_number] = _flatten_record(value)
        else:
            on_error(FileError(path, line_number, "this entry is not a JSON object. Remove it."))
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    columns = identify_columns(names)
    if "audio" not in columns.indices:
        raise FileError(path, None, "no key names an audio file. Give each entry an 'audio_filepath'.")
    rows = {}
    for line_number, record in records.items():
        if "text" in columns.indices and (text_key := names[columns.indices["text"]]) not in record:
            on_error(
                FileError(path, line_number, f"this entry has no '{text_key}'. Add it, or remove the entry.")
            )
        else:
            rows[line_number] = [record.get(name, "") for name in names]
    return convert_rows(
        ManifestTable(path, columns, rows, duration_is_limit="audio_filepath" in names), on_error
    )


def _iterate_values(path: Path, on_error: ErrorHandler) -> Iterator[tuple[int, Any]]:
    """Yield each entry of `path` with its line number or, in a single JSON document, its 1-based index."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        if not error.doc.lstrip().partition("\n")[0].rstrip().endswith("}"):
            raise FileError(path, error.lineno, f"this is not valid JSON ({error.msg}). Fix it.") from None
        yield from _iterate_json_lines(path, on_error)
        return
    if (
        isinstance(document, dict)
        and document
        and all(isinstance(value, dict) for value in document.values())
    ):
        is_single_entry = "audio" in identify_columns(list(document)).indices
        if not is_single_entry:
            document = [{"id": key} | record for key, record in document.items()]
    yield from enumerate(document if isinstance(document, list) else [document], 1)


def _iterate_json_lines(path: Path, on_error: ErrorHandler) -> Iterator[tuple[int, Any]]:
    for line_number, line in read_lines(path):
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            on_error(FileError(path, line_number, f"this is not valid JSON ({error.msg}). Fix it."))
        else:
            yield line_number, value


def _flatten_record(record: dict[str, Any]) -> dict[str, str]:
    """Return the strings and numbers of `record`, and of the objects directly in it, as text by key."""
    values = dict(record)
    for key, value in record.items():
        if isinstance(value, dict):
            values |= {f"{key}.{nested_key}": nested_value for nested_key, nested_value in value.items()}
    return {key: str(value).strip() for key, value in values.items() if isinstance(value, str | int | float)}
