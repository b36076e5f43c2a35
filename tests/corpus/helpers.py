"""Test signals and utterance helpers that the corpus tests share."""

import io

import av
import numpy as np

from hybrid.corpus.audio import read_samples
from hybrid.corpus.utterance import Recording, Utterance


def make_tone(rate_hz):
    """Return one second of a 440 Hz sine with an amplitude of 0.5."""
    return 0.5 * np.sin(np.arange(rate_hz) * 2 * np.pi * 440 / rate_hz)


TONE = make_tone(16000)


def make_utterance(audio_path):
    """Return an utterance that covers the whole file `audio_path`."""
    return Utterance("utterance", Recording.from_file("recording", audio_path), "speaker")


def read_file_samples(audio_path):
    """Return the samples of `audio_path` at 16 kHz, in the int16 range."""
    return read_samples(make_utterance(audio_path), 16000)


def summarize_utterances(utterances):
    """Return the id, speaker and transcript of each utterance."""
    return [(utterance.id, utterance.speaker, " ".join(utterance.words)) for utterance in utterances]


class _UnseekableOutput(io.RawIOBase):
    """An unseekable output, in which a muxer cannot correct its header."""

    def __init__(self):
        self.content = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.content += data
        return len(data)


def encode_media(path, samples, container_format, codec, *, is_piped=False, options=None, start_offsets=(0,)):
    """Encode mono `samples` at 16 kHz to `path` with FFmpeg, once for each of `start_offsets` in samples."""
    output = _UnseekableOutput() if is_piped else path
    with av.open(output, "w", format=container_format, options=options) as container:
        stream = container.add_stream(codec, 16000, layout="mono", bit_rate=64000)
        for start_offset in start_offsets:
            frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
            frame.sample_rate = 16000
            frame.pts = start_offset
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    if is_piped:
        path.write_bytes(output.content)
    return path
