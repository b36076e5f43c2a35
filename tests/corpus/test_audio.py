"""Reading audio: formats, damaged files, downmixing and bandwidth detection."""

import struct

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.corpus.audio import AudioError, read_samples, warn_if_upsampled
from hybrid.corpus.utterance import Recording, Utterance
from tests.corpus.helpers import TONE, make_tone, make_utterance, read_file_samples


def write_noise(path, sample_count=48000):
    """Write white noise at 16 kHz to `path`, and return the file's bytes."""
    soundfile.write(path, np.random.default_rng(0).uniform(-0.3, 0.3, sample_count), 16000)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("file_format", "subtype", "rate_hz"),
    [("WAV", "PCM_24", 16000), ("WAV", "FLOAT", 48000), ("FLAC", "PCM_16", 44100), ("NIST", "PCM_16", 16000)],
)
@pytest.mark.parametrize("is_piped", [False, True])
def test_read_samples_resamples_and_scales_to_int16_range(tmp_path, file_format, subtype, rate_hz, is_piped):
    path = tmp_path / "audio"
    soundfile.write(path, make_tone(rate_hz), rate_hz, subtype, format=file_format)
    recording = Recording("recording", f"cat '{path}' |" if is_piped else str(path))
    samples = read_samples(Utterance("utterance", recording, "speaker"), 16000)
    np.testing.assert_allclose(samples[200:-200], 32768 * TONE[200:-200], atol=3)


@pytest.mark.parametrize(
    ("file_format", "subtype", "max_mean_error"),
    [
        ("WAV", "PCM_16", 0.0001),
        ("WAV", "PCM_32", 0.0001),
        ("WAV", "DOUBLE", 0.0001),
        ("WAV", "PCM_U8", 0.02),
        ("WAV", "ULAW", 0.02),
        ("WAV", "ALAW", 0.02),
        ("WAVEX", "PCM_24", 0.0001),
        ("NIST", "ULAW", 0.02),
        ("OGG", "VORBIS", 0.02),
        ("MP3", "MPEG_LAYER_III", 0.02),
    ],
)
def test_read_samples_decodes_each_encoding(tmp_path, file_format, subtype, max_mean_error):
    soundfile.write(tmp_path / "audio", TONE, 16000, subtype, format=file_format)
    assert np.abs(read_file_samples(tmp_path / "audio") / 32768 - TONE).mean() < max_mean_error


@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (8, 0)]
)
def test_read_samples_ignores_placeholder_wav_sizes_and_extra_chunks(tmp_path, riff_size, data_size, caplog):
    path = tmp_path / "a.wav"
    soundfile.write(path, TONE, 16000)
    expected_samples = read_file_samples(path)
    content = path.read_bytes()
    riff_header = b"RIFF" + struct.pack("<I", riff_size) + content[8:36]
    junk_chunk = b"JUNK\x03\0\0\0abc\0"
    data_chunk = b"data" + struct.pack("<I", data_size) + content[44:]
    path.write_bytes(riff_header + junk_chunk + data_chunk)
    np.testing.assert_array_equal(read_file_samples(path), expected_samples)
    assert not caplog.text


@pytest.mark.parametrize("truncation_point", ["inside_frame", "frame_boundary", "last_frame"])
def test_truncated_flac_raises_audio_error(tmp_path, run_hybrid, truncation_point):
    path = tmp_path / "a.flac"
    content = write_noise(path)
    (tmp_path / "wav.scp").write_text(f"a {path}\n")
    run_hybrid("data", "check", tmp_path)
    frame_header = content[content.index(b"\xff\xf8") :][:4]
    frame_offset = content.index(frame_header, len(content) // 2)
    end_offsets = {"inside_frame": frame_offset + 99, "frame_boundary": frame_offset, "last_frame": -10}
    path.write_bytes(content[: end_offsets[truncation_point]])
    with pytest.raises(AudioError, match=r"a\.flac is truncated"):
        read_file_samples(path)
    with pytest.raises(HybridError, match=r"a\.flac is truncated"):
        run_hybrid("data", "check", tmp_path)


@pytest.mark.parametrize("file_name", ["a.wav", "a.ogg", "a.mp3"])
def test_truncated_wav_ogg_or_mp3_is_read_with_one_warning(tmp_path, caplog, file_name):
    path = tmp_path / file_name
    content = write_noise(path)
    assert len(read_file_samples(path)) == 48000
    assert not caplog.text
    path.write_bytes(content[: len(content) * 2 // 3])
    assert 0 < len(read_file_samples(path)) < 48000
    assert caplog.text.count(f"{file_name} seems to be truncated") == 1


@pytest.mark.parametrize("trailing_tag", [b"", b"TAG" + bytes(125)], ids=["no_tag", "id3v1"])
def test_read_samples_accepts_mp3_with_trailing_tag(tmp_path, trailing_tag):
    path = tmp_path / "a.mp3"
    path.write_bytes(write_noise(path, 160_000) + trailing_tag)
    assert len(read_file_samples(path)) == 160_000


@pytest.mark.parametrize("file_name", ["a.mp3", "a.ogg"])
def test_read_samples_reads_all_of_concatenated_files(tmp_path, caplog, file_name):
    path = tmp_path / file_name
    path.write_bytes(2 * write_noise(path, 160_000))
    assert 320_000 <= len(read_file_samples(path)) < 325_000
    assert not caplog.text


def test_read_samples_rejects_unsupported_sample_rate(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONE, 1)
    with pytest.raises(AudioError, match="sample rate of 1 Hz"):
        read_file_samples(tmp_path / "a.wav")


def test_read_samples_rejects_excessive_length_in_header(tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, TONE, 16000)
    content = path.read_bytes()
    path.write_bytes(content[:22] + b"\xff" * 4 + content[26:])  # the sample count in STREAMINFO
    with pytest.raises(AudioError, match="the limit is 4 hours"):
        read_file_samples(path)


@pytest.mark.parametrize("channel_gains", [(1, 0), (0.01, 1), (1, 1), (1, -1)])
def test_downmix_preserves_signal_on_either_channel_and_polarity(tmp_path, channel_gains):
    soundfile.write(tmp_path / "a.wav", np.outer(TONE, channel_gains), 16000)
    np.testing.assert_allclose(read_file_samples(tmp_path / "a.wav"), 32768 * TONE, atol=1)


def test_downmix_includes_channel_with_short_burst(tmp_path):
    burst = np.pad(TONE[:800], (15200, 0))
    soundfile.write(tmp_path / "a.wav", np.column_stack([TONE, burst]), 16000)
    np.testing.assert_allclose(read_file_samples(tmp_path / "a.wav"), 32768 * (TONE + burst) / 2, atol=1)


def test_downmix_excludes_channel_with_only_dc_offset(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.column_stack([np.full_like(TONE, 0.5), TONE / 50]), 16000)
    np.testing.assert_allclose(read_file_samples(tmp_path / "a.wav"), 32768 * TONE / 50, atol=1)


@pytest.mark.parametrize("original_rate_hz", [8000, 16000])
def test_warn_if_upsampled_detects_narrowband_audio(tmp_path, caplog, original_rate_hz):
    path = tmp_path / "a.wav"
    noise = 0.1 * np.random.default_rng(0).standard_normal(original_rate_hz)
    soundfile.write(path, noise, original_rate_hz)
    soundfile.write(path, read_file_samples(path) / 32768, 16000)
    warn_if_upsampled([make_utterance(path)], 16000)
    assert ("narrow-band" in caplog.text) == (original_rate_hz == 8000)
