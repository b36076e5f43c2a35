"""Write kaldi_output.npz. Run this from the project's root, with Kaldi's programs on the PATH."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile

KALDI_OUTPUT_FILE = Path(__file__).with_name("kaldi_output.npz")
# Each is a feature type and the lines of its config file, apart from `--dither=0`.
KALDI_CONFIGS = {
    "mfcc_defaults": ("mfcc", ""),
    "fbank_defaults": ("fbank", ""),
    "centered_frames": ("mfcc", "--snip-edges=false --frame-length=20 --num-ceps=20 --energy-floor=6.3e9"),
    "htk_c0": ("mfcc", "--htk-compat --use-energy=false --window-type=hamming --cepstral-lifter=0"),
    "htk_energy": ("mfcc", "--htk-compat --raw-energy=false --window-type=rectangular"),
    "magnitudes": ("fbank", "--use-energy --use-power=false --window-type=blackman --blackman-coeff=0.4"),
    "linear": ("fbank", "--use-log-fbank=false --round-to-power-of-two=false --window-type=hanning"),
    "unfiltered": ("fbank", "--remove-dc-offset=false --preemphasis-coefficient=0 --window-type=sine"),
    "htk_fbank": ("fbank", "--use-energy --htk-compat --preemphasis-coefficient=0.9 --snip-edges=false"),
}


def make_chirp(rate_hz):
    """Return 0.25 s of int16 samples: a linear chirp with noise and a DC offset."""
    times_s = np.arange(rate_hz // 4) / rate_hz
    noise = np.random.RandomState(0).standard_normal(len(times_s))
    chirp = np.sin(2 * np.pi * (200 + 5000 * times_s) * times_s)
    return (6000 * chirp + 200 * noise + 300).astype(np.int16)


def run_kaldi(pipeline):
    """Return the matrix that the shell `pipeline` writes to its wspecifier, which is appended here."""
    process = subprocess.run(f"{pipeline} ark,t:-", shell=True, check=True, capture_output=True, text=True)
    return np.array([row.split() for row in process.stdout.strip("] \n").splitlines()[1:]], np.float32)


if __name__ == "__main__":
    outputs = {}
    for rate_hz in (8000, 16000, 22050):
        with tempfile.NamedTemporaryFile(suffix=".wav") as wav_file:
            soundfile.write(wav_file.name, make_chirp(rate_hz), rate_hz)
            arguments = (
                f"--dither=0 --use-energy=false --sample-frequency={rate_hz} 'scp:echo a {wav_file.name} |'"
            )
            mfcc_command = f"compute-mfcc-feats {arguments}"
            outputs[f"fbank{rate_hz}"] = run_kaldi(f"compute-fbank-feats --num-mel-bins=40 {arguments}")
            outputs[f"mfcc{rate_hz}"] = run_kaldi(mfcc_command)
            if rate_hz == 16000:
                outputs["deltas"] = run_kaldi(f"{mfcc_command} ark:- | add-deltas ark:-")
                context_flags = "--left-context=2 --right-context=2"
                outputs["spliced"] = run_kaldi(f"{mfcc_command} ark:- | splice-feats {context_flags} ark:-")
                hires_flags = "--num-mel-bins=40 --num-ceps=40 --low-freq=40 --high-freq=-400"
                outputs["hires"] = run_kaldi(f"compute-mfcc-feats {hires_flags} {arguments}")
                for name, (feature_type, flags) in KALDI_CONFIGS.items():
                    command = f"compute-{feature_type}-feats --dither=0 {flags}"
                    outputs[name] = run_kaldi(f"{command} 'scp:echo a {wav_file.name} |'")
    np.savez_compressed(KALDI_OUTPUT_FILE, **outputs)
