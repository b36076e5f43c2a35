"""Synthetic speech: each phone is a pair of sine tones, whose frequencies each speaker scales slightly."""

import numpy as np
import soundfile

SAMPLE_RATE = 8000
FRAME_SHIFT = 80  # in samples
LEXICON = {"ab": "a b", "bad": "b a d", "cab": "c a b", "dec": "d e c", "e": "e", "ace": "a c e"}
PHONE_FREQUENCIES_HZ = {
    "a": (300, 2300),
    "b": (550, 1200),
    "c": (800, 2900),
    "d": (1500, 1900),
    "e": (1050, 3400),
}


def synthesize_speech(words, pitch, rng):
    """Return the samples of `words` and the (start_s, end_s) of each word.

    `pitch` scales all frequencies. `rng` draws the phone durations, the inter-word silences and the noise.
    """
    edge_silence = np.zeros(20 * FRAME_SHIFT)
    segments = [edge_silence]
    word_times = []
    for word in words:
        start_s = sum(map(len, segments)) / SAMPLE_RATE
        for phone in LEXICON[word].split():
            time_s = np.arange(rng.integers(7, 13) * FRAME_SHIFT) / SAMPLE_RATE
            tones = sum(
                np.sin(2 * np.pi * pitch * frequency * time_s) for frequency in PHONE_FREQUENCIES_HZ[phone]
            )
            segments.append(0.2 * tones * np.linspace(1, 0.3, len(time_s)))
        word_times.append((start_s, sum(map(len, segments)) / SAMPLE_RATE))
        segments.append(np.zeros(rng.choice([0, 12]) * FRAME_SHIFT))
    samples = np.concatenate([*segments, edge_silence])
    return samples + 0.01 * rng.standard_normal(len(samples)), word_times


def write_corpus(directory, speaker_count, utterances_per_speaker, seed, pitch_range=(0.97, 1.03)):
    """Write a Kaldi data directory with its WAV files. Return the word times by utterance id."""
    rng = np.random.default_rng(seed)
    word_times = {}
    tables = {"wav.scp": [], "text": [], "utt2spk": []}
    directory.mkdir(parents=True)
    for speaker_index in range(speaker_count):
        speaker_id = f"s{seed}-{speaker_index}"
        pitch = rng.uniform(*pitch_range)
        for utterance_index in range(utterances_per_speaker):
            utterance_id = f"{speaker_id}-{utterance_index}"
            words = rng.choice(list(LEXICON), rng.integers(1, 6)).tolist()
            samples, word_times[utterance_id] = synthesize_speech(words, pitch, rng)
            audio_path = directory / f"{utterance_id}.wav"
            soundfile.write(audio_path, samples, SAMPLE_RATE)
            tables["wav.scp"].append(f"{utterance_id} {audio_path}\n")
            tables["text"].append(f"{utterance_id} {' '.join(words)}\n")
            tables["utt2spk"].append(f"{utterance_id} {speaker_id}\n")
    for filename, lines in tables.items():
        (directory / filename).write_text("".join(lines))
    return word_times
