"""Reading NeMo and Hugging Face manifests."""

import gzip
import json

import pytest
import soundfile

from hybrid.core.errors import FileError
from hybrid.corpus.loader import is_dataset, load_dataset
from tests.corpus.helpers import TONE, summarize_utterances


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture(autouse=True)
def _write_audio(tmp_path):
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / name, TONE, 16000)


def test_nemo_manifest_applies_offset_and_duration(tmp_path):
    records = [
        {"audio_filepath": "a.wav", "duration": 0.25, "text": "one", "speaker": 7},
        {"audio_filepath": "a.wav", "offset": 0.5, "duration": 0.25, "text": "two", "speaker": 7},
        {"audio_filepath": "b.wav", "offset": None, "duration": 0.98, "text": "", "speaker": 8},
    ]
    (tmp_path / "train.json").write_text(format_json_lines(*records))
    utterances = load_dataset(tmp_path / "train.json")
    assert summarize_utterances(utterances) == [
        ("a-00000000", "7", "one"),
        ("a-00000500", "7", "two"),
        ("b", "8", ""),
    ]
    assert [(utterance.start_s, utterance.end_s) for utterance in utterances] == [
        (0, 0.25),
        (0.5, 0.75),
        (0, None),
    ]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        (
            "a.jsonl",
            format_json_lines({"audio": {"path": "a.wav", "sampling_rate": 16000}, "sentence": "one"}),
        ),
        ("a.jsonl.gz", format_json_lines({"file_name": "a.wav", "transcription": "one"})),
        ("a.json", json.dumps([{"path": "a.wav", "text": "one"}], indent=1)),
        ("a.json", json.dumps({"a": {"wav": "a.wav", "length": 1.0, "words": "one"}}, indent=1)),
        ("a.csv.gz", "path,text\na.wav,one\n"),
    ],
)
def test_manifest_layouts_give_same_utterance(tmp_path, file_name, content):
    path = tmp_path / file_name
    path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    assert is_dataset(path)
    assert summarize_utterances(load_dataset(path)) == [("a", "a", "one")]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("metadata.csv", "file_name,text\na.wav,one\n"),
        ("metadata.jsonl", '{"file_name": "a.wav", "text": "one"}'),
    ],
)
def test_audio_directory_uses_metadata_file_and_reports_unlisted_audio(tmp_path, caplog, file_name, content):
    (tmp_path / file_name).write_text(content)
    assert summarize_utterances(load_dataset(tmp_path)) == [("a", "a", "one")]
    assert "b.wav, are not used" in caplog.text
    assert [utterance.id for utterance in load_dataset(tmp_path, with_text=False)] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('{"path": "a.wav"}\n\n{"path": b.wav}\n', ":3: this is not valid JSON"),
        ('[\n{"path": "a.wav"},\n{"path" "b.wav"}]\n', ":3: this is not valid JSON"),
        ('{"path": "a.wav", "text": "x"}\n{"path": "b.wav"}\n', ":2: this entry has no 'text'"),
        ('{"text": "x"}\n', "no key names an audio file"),
        ('{"path": "a.wav"}\n3\n', ":2: this entry is not a JSON object"),
    ],
)
def test_json_manifest_error_names_line_and_cause(tmp_path, content, expected_message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(FileError, match=expected_message):
        load_dataset(tmp_path / "a.json")
