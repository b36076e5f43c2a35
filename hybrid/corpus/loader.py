"""Loading a dataset in any supported format, which is detected from its path and contents."""

import logging
from pathlib import Path

from hybrid.core.errors import FileError
from hybrid.corpus.audio_directory import find_audio_files, is_audio_file, read_audio_directory
from hybrid.corpus.csv_manifest import has_csv_header, read_csv_manifest
from hybrid.corpus.datadir import ErrorHandler, raise_error, read_data_dir
from hybrid.corpus.json_manifest import has_audio_key, is_lhotse_json, read_json_manifest
from hybrid.corpus.utterance import Utterance

_CSV_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_YAML_SUFFIXES = (".yaml", ".yml")
_ARROW_SUFFIXES = (".parquet", ".arrow")

log = logging.getLogger(__name__)


def _get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a final .gz."""
    return Path(path.name.removesuffix(".gz")).suffix.lower()


def is_dataset(path: Path) -> bool:
    """Return whether `path` names a directory or a manifest, as opposed to a single audio file."""
    manifest_suffixes = (*_CSV_SUFFIXES, *_JSON_SUFFIXES, *_YAML_SUFFIXES, *_ARROW_SUFFIXES)
    return path.is_dir() or _get_format_suffix(path) in manifest_suffixes


def load_dataset(
    path: str | Path, on_error: ErrorHandler = raise_error, with_text: bool = True
) -> list[Utterance]:
    """Return the utterances of the dataset at `path`, sorted by id.

    Args:
        path: A Kaldi data directory, a CSV, TSV, NeMo, Hugging Face or lhotse manifest, a directory of
            lhotse manifests, or a directory of audio files.
        on_error: Called with the FileError of each invalid entry. If it returns, loading continues.
        with_text: Whether to read the transcripts or the metadata file in a directory of audio files.

    Raises:
        FileError: If `path` does not exist or has no utterances, or if `on_error` raises.
    """
    source = Path(path)
    if not source.exists():
        message = "no such file or directory. Give a data directory, a manifest or a directory of audio."
        raise FileError(source, None, message)
    if not source.is_dir():
        return _load_manifest(source, on_error)
    if any((source / name).is_file() for name in ("wav.scp", "utt2spk", "text")):
        return read_data_dir(source, on_error)
    if manifest_paths := find_lhotse_manifests(source):
        return _load_lhotse_manifests(manifest_paths)
    utterances = read_audio_directory(source, on_error, with_text)
    is_untranscribed = all(utterance.words is None for utterance in utterances)
    if (with_text or not utterances) and is_untranscribed and (manifest_path := _find_metadata_file(source)):
        utterances = _load_manifest(manifest_path, on_error)
        _warn_of_unlisted_audio(source, manifest_path, utterances)
    if not utterances:
        raise FileError(source, None, "there is no usable audio here, and no wav.scp with 'id path' lines.")
    return utterances


def _load_manifest(path: Path, on_error: ErrorHandler) -> list[Utterance]:
    suffix = _get_format_suffix(path)
    if suffix in _CSV_SUFFIXES:
        return read_csv_manifest(path, on_error)
    if suffix in _YAML_SUFFIXES or (suffix in _JSON_SUFFIXES and is_lhotse_json(path)):
        return _load_lhotse_manifests(find_lhotse_manifests(path))
    if suffix in _JSON_SUFFIXES:
        return read_json_manifest(path, on_error)
    if suffix in _ARROW_SUFFIXES:
        message = "Parquet and Arrow files are not read. Save the audio as files, with a metadata.csv."
    elif is_audio_file(path):
        message = "this is an audio file, not a dataset. Give its directory or a manifest."
    else:
        message = "the format is unknown. Give a directory, or a .csv, .tsv, .json or .jsonl manifest."
    raise FileError(path, None, message)


def _load_lhotse_manifests(paths: list[Path]) -> list[Utterance]:
    from hybrid.corpus.lhotse_manifests import read_manifests  # imports torch

    return read_manifests(paths)


def find_lhotse_manifests(source: Path) -> list[Path]:
    """Return the manifests in the directory `source`, or the file `source` and its recordings manifest."""
    if source.is_dir():
        return [path for path in _list_files(source, _JSON_SUFFIXES) if is_lhotse_json(path)]
    recordings_path = source.with_name(source.name.replace("supervisions", "recordings"))
    return sorted({source, recordings_path}) if recordings_path.exists() else [source]


def _list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the non-hidden files directly in `directory` that have one of `suffixes`."""
    paths = (path for path in directory.iterdir() if _get_format_suffix(path) in suffixes)
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))


def _find_metadata_file(directory: Path) -> Path | None:
    """Return the manifest of the audio `directory`, such as Hugging Face's metadata.csv, or None."""
    for path in _list_files(directory, (*_CSV_SUFFIXES, *_JSON_SUFFIXES)):
        if path.name.partition(".")[0].lower() in ("metadata", "manifest"):
            names_audio = has_csv_header if _get_format_suffix(path) in _CSV_SUFFIXES else has_audio_key
            if names_audio(path):
                return path
    return None


def _warn_of_unlisted_audio(directory: Path, manifest_path: Path, utterances: list[Utterance]) -> None:
    listed_paths = {Path(utterance.recording.source).resolve() for utterance in utterances}
    unlisted_paths = [path for path in find_audio_files(directory) if path.resolve() not in listed_paths]
    if unlisted_paths:
        log.warning(
            "%d audio files, such as %s, are not used: %s has no valid entry for them.",
            len(unlisted_paths),
            unlisted_paths[0],
            manifest_path,
        )
