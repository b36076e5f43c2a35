"""Compressed audio and video containers, truncation in any container, and uploads."""

import io

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.corpus.audio import AudioError, read_audio, read_duration_s, read_samples
from hybrid.corpus.audio_file import AudioTooLongError
from hybrid.corpus.audio_upload import save_upload
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.utterance import Recording, Utterance
from tests.corpus.helpers import TONE, encode_media, make_utterance, read_file_samples

LONG_TONE = np.tile(TONE, 4)
NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 4 * 16000)
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "500000"}


def upload_file(path, max_duration_s=60, max_samples_per_s=96_000):
    return save_upload(
        io.BytesIO(path.read_bytes()),
        path.with_name("upload"),
        max_duration_s=max_duration_s,
        max_samples_per_s=max_samples_per_s,
    )


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 5])


@pytest.mark.parametrize(
    ("container_format", "codec", "is_piped"),
    [
        ("ipod", "aac", False),
        ("mp4", "alac", False),
        ("webm", "libopus", False),
        ("webm", "libopus", True),
        ("adts", "aac", True),
        ("asf", "wmav2", True),
        ("flac", "flac", True),
        ("mp3", "libmp3lame", True),
        ("matroska", "pcm_s16le", True),
        ("wav", "libmp3lame", False),
    ],
)
def test_compressed_audio_is_read_completely(tmp_path, caplog, container_format, codec, is_piped):
    path = encode_media(tmp_path / "audio", LONG_TONE, container_format, codec, is_piped=is_piped)
    piped_utterance = Utterance("u", Recording("r", f"cat '{path}' |"), "s")
    for utterance in (make_utterance(path), piped_utterance, upload_file(path)):
        samples, _ = read_audio(utterance, 16000)
        assert read_duration_s(utterance, require_complete=True) == pytest.approx(4, abs=0.15)
        assert np.abs(np.fft.rfft(samples[16000:32000])).argmax() == 440
        assert samples[16000:32000].std() == pytest.approx(TONE.std(), rel=0.1)
    assert not caplog.text


def test_segment_of_piped_flac_is_sample_exact(tmp_path):
    samples = np.round(NOISE * 32768)
    path = encode_media(tmp_path / "a.flac", samples / 32768, "flac", "flac", is_piped=True)
    utterance = Utterance("u", Recording.from_file("r", path), "s", start_s=1.0, end_s=2.5)
    np.testing.assert_array_equal(read_samples(utterance, 16000), samples[16000:40000])


def test_rewritten_file_is_decoded_again(tmp_path):
    for samples in (TONE, LONG_TONE):
        path = encode_media(tmp_path / "a.m4a", samples, "ipod", "aac")
        assert len(read_file_samples(path)) == len(samples)


def test_timestamp_gap_is_filled_with_silence(tmp_path):
    path = encode_media(tmp_path / "a.mka", TONE, "matroska", "pcm_s16le", start_offsets=(0, 48000))
    expected_samples = 32768 * np.concatenate([TONE, np.zeros(32000), TONE])
    np.testing.assert_allclose(read_file_samples(path), expected_samples, atol=1)


def assert_truncation_is_reported(path, run_hybrid):
    run_hybrid("data", "check", path.parent)
    truncate_file(path)
    with pytest.raises(HybridError, match=rf"{path.name}.* truncated"):
        run_hybrid("data", "check", path.parent)
    with pytest.raises(AudioError, match=r"the file.* truncated"):
        upload_file(path)


@pytest.mark.parametrize(
    "file_format", ["WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3"]
)
def test_truncated_audio_file_is_reported(tmp_path, run_hybrid, file_format):
    path = tmp_path / f"a.{file_format.lower()}"
    soundfile.write(path, NOISE, 16000, format=file_format)
    assert_truncation_is_reported(path, run_hybrid)


@pytest.mark.parametrize(
    ("container_format", "codec", "arguments"),
    [
        ("mp4", "aac", {}),
        ("mp4", "aac", {"options": {"movflags": "faststart"}}),
        ("mp4", "aac", {"options": FRAGMENTED, "is_piped": True}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"is_piped": True}),
        ("avi", "libmp3lame", {}),
        ("asf", "wmav2", {}),
        ("flv", "aac", {"is_piped": True}),
        ("wv", "wavpack", {}),
    ],
)
def test_truncated_container_is_reported(tmp_path, run_hybrid, container_format, codec, arguments):
    path = encode_media(tmp_path / "a.mp4", NOISE, container_format, codec, **arguments)
    assert_truncation_is_reported(path, run_hybrid)


def test_truncated_wav_with_long_metadata_is_reported(tmp_path, run_hybrid):
    path = tmp_path / "a.wav"
    soundfile.write(path, NOISE, 16000)
    content = path.read_bytes()
    body = content[8:36] + 90 * b"meta\x04\0\0\0data" + content[36:]
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    assert_truncation_is_reported(path, run_hybrid)


def test_data_check_accepts_segment_before_truncation(tmp_path, run_hybrid):
    soundfile.write(tmp_path / "a.wav", NOISE, 16000)
    truncate_file(tmp_path / "a.wav")
    (tmp_path / "a.csv").write_text("path,start,end\na.wav,0,1\n")
    run_hybrid("data", "check", tmp_path / "a.csv")


@pytest.mark.parametrize("playlist_name", ["list.m3u8", "list.ffconcat"])
def test_playlist_cannot_open_other_files(tmp_path, monkeypatch, playlist_name):
    monkeypatch.chdir(tmp_path)
    other_path = encode_media(tmp_path / "other.ts", LONG_TONE, "mpegts", "aac")
    playlists = {
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:4,\n{other_path}\n#EXT-X-ENDLIST\n",
        "list.ffconcat": "ffconcat version 1.0\nfile other.ts\n",
    }
    path = tmp_path / playlist_name
    path.write_text(playlists[playlist_name])
    with pytest.raises(AudioError):
        read_audio(path)
    with pytest.raises(AudioError):
        upload_file(path)


@pytest.mark.parametrize(("container_format", "codec"), [("wav", "pcm_s16le"), ("flac", "flac")])
def test_upload_enforces_limits(tmp_path, container_format, codec):
    path = encode_media(tmp_path / "audio", LONG_TONE, container_format, codec, is_piped=True)
    np.testing.assert_array_equal(read_samples(upload_file(path), 16000), read_file_samples(path))
    with pytest.raises(AudioTooLongError, match="the file is longer than 3 s"):
        upload_file(path, max_duration_s=3)
    with pytest.raises(AudioError, match="exceeds 8000 samples per second"):
        upload_file(path, max_samples_per_s=8000)


def test_directory_lists_audio_with_any_suffix(tmp_path):
    for name in ("a.m4a", "b.unusual", "c"):
        encode_media(tmp_path / name, TONE, "ipod", "aac")
    soundfile.write(tmp_path / "a.wav", TONE, 16000)
    (tmp_path / "damaged.webm").write_text("not audio")
    (tmp_path / "notes.rst").write_text("not audio")
    (tmp_path / "empty").touch()
    (tmp_path / "model.bin").write_bytes(np.random.default_rng(0).bytes(50_000))
    (tmp_path / "cycle").symlink_to(tmp_path)
    assert [utterance.id for utterance in load_dataset(tmp_path)] == ["a", "a.m4a", "b", "c", "damaged"]
