import io

import numpy as np
import pytest
import soundfile

from hybrid import HybridError
from hybrid.serve.pcm_reader import PcmReader

SAMPLES = np.sin(np.arange(500) / 7) / 2


def encode_audio(samples=SAMPLES, rate_hz=22050, subtype="PCM_16", container="WAV"):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate_hz, subtype, format=container)
    return buffer.getvalue()


def read_in_messages(reader, data, message_bytes):
    offsets = range(0, len(data), message_bytes)
    return np.concatenate([reader.read_samples(data[offset : offset + message_bytes]) for offset in offsets])


@pytest.mark.parametrize("message_bytes", [1, 333])
def test_raw_pcm_has_default_rate(message_bytes):
    pcm = (SAMPLES * 32768).astype("<i2")
    reader = PcmReader(8000)
    np.testing.assert_array_equal(read_in_messages(reader, pcm.tobytes(), message_bytes), pcm / 32768)
    assert reader.rate_hz == 8000


@pytest.mark.parametrize("message_bytes", [1, 333])
@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize(
    ("subtype", "channel_count"), [("PCM_16", 1), ("PCM_16", 2), ("PCM_24", 1), ("FLOAT", 2), ("ULAW", 1)]
)
def test_wav_header_sets_sample_format(message_bytes, container, subtype, channel_count):
    channels = np.stack([SAMPLES, SAMPLES / 2], axis=1)[:, :channel_count]
    data = encode_audio(channels, subtype=subtype, container=container)
    expected_samples = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0].mean(axis=1)
    reader = PcmReader(8000)
    np.testing.assert_array_equal(read_in_messages(reader, data, message_bytes), expected_samples)
    assert reader.rate_hz == 22050


@pytest.mark.parametrize("size", [bytes(4), b"\xff" * 4])
def test_wav_header_sizes_are_ignored(size):
    data = encode_audio()
    data = data[:4] + size + data[8:40] + size + data[44:]
    np.testing.assert_allclose(PcmReader(8000).read_samples(data), SAMPLES, atol=1e-4)


def test_repeated_wav_header_is_skipped_unless_rate_changes():
    reader = PcmReader(8000)
    for _ in range(2):
        np.testing.assert_allclose(reader.read_samples(encode_audio()), SAMPLES, atol=1e-4)
    with pytest.raises(HybridError, match="16000 Hz, but the stream started at 22050 Hz"):
        reader.read_samples(encode_audio(rate_hz=16000))


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (encode_audio(container="FLAC"), "FLAC format"),
        (encode_audio(subtype="IMA_ADPCM"), "IMA_ADPCM cannot be streamed"),
        (b"RIFF\0\0\0\0WAVEdata\0\0\0\0", "cannot read the WAV header"),
        (b"RIFF\0\0\0\0WAVELIST\xff\xff\xff\xff", "no data chunk"),
    ],
    ids=["flac", "adpcm", "no_format_chunk", "oversized_chunk"],
)
def test_unsupported_stream_is_rejected(data, expected_message):
    with pytest.raises(HybridError, match=expected_message):
        PcmReader(8000).read_samples(data)
