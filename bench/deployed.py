"""Inference benchmarks: transcription, INT8, start-up, contextual biasing and single-stream decoding."""

import time
from pathlib import Path

import soundfile

from bench.harness import BenchmarkContext, print_comparison
from bench.nnet3 import COMPUTE_KALDI_WER, ONLINE_CMVN_FLAGS, export_nnet3_model
from hybrid import Recognizer
from hybrid.core.text_io import write_lines
from hybrid.corpus.audio import FULL_SCALE
from hybrid.corpus.datadir import read_data_dir

_WIDE_BEAM_FLAGS = "--beam 20 --lattice-beam 10 --max-active 30000"
_STREAMING_SOURCE = """
import sys, soundfile, hybrid
recognizer = hybrid.Recognizer(sys.argv[1])
for utterance_id, path in map(str.split, open("dev/wav.scp")):
    stream = recognizer.stream(endpoint_s=60)
    segments = []
    for chunk in soundfile.blocks(path, recognizer.rate_hz // 2, dtype="int16"):
        segments += stream.accept(chunk)
    print(utterance_id, *(segment.text for segment in segments + stream.finish()))
"""


def export_model_variants(context: BenchmarkContext, model_directory: str, prefix: str) -> dict[str, str]:
    """Export `model_directory` as `{prefix}_onnx` and `{prefix}_int8`, and compile the decoding kernels.

    Returns the model directory of each of the variants "torch", "onnx" and "int8".
    """
    variants = {"torch": model_directory, "onnx": f"{prefix}_onnx", "int8": f"{prefix}_int8"}
    script = f"""
        hybrid export onnx {model_directory} {variants["onnx"]}
        hybrid quantize {model_directory} work/data/train {variants["int8"]}
        hybrid data subset work/data/dev 1 one_utterance
        hybrid transcribe {model_directory} one_utterance"""
    context.run_if_missing(variants["int8"], script)
    return variants


def list_audio_paths(context: BenchmarkContext, set_name: str) -> list[Path]:
    """Return the audio file of each utterance in `work/data/{set_name}`."""
    utterances = read_data_dir(context.directory / "work/data" / set_name)
    return [Path(utterance.recording.source) for utterance in utterances]


def benchmark_transcription(context: BenchmarkContext) -> None:
    """Compare the CPU time of transcribing test with its duration, for work/model without its big LM."""
    context.run_if_missing(
        "first_pass", "cp -rL work/model first_pass; rm -rf first_pass/lm_big first_pass/.step.json"
    )
    label_to_arguments = export_model_variants(context, "first_pass", "first_pass")
    label_to_arguments["torch, wide beams"] = f"first_pass {_WIDE_BEAM_FLAGS}"
    audio_s = sum(soundfile.info(path).duration for path in list_audio_paths(context, "test"))
    for label, arguments in label_to_arguments.items():
        usage = context.run_script(f"hybrid transcribe {arguments} work/data/test >hyp.txt")
        wer = context.measure_wer("hybrid score work/data/test/text hyp.txt")
        print_comparison(f"transcribe, {label}", usage.cpu_s, audio_s, f"real time; WER {wer}")


def benchmark_int8(context: BenchmarkContext) -> None:
    """Compare the variants of work/model: the network's CPU time on dev, its size, and the test WER."""
    waveforms = [soundfile.read(path, dtype="float32")[0] for path in list_audio_paths(context, "dev")]
    cpu_s = {}
    for variant, model_directory in export_model_variants(context, "work/model", "model").items():
        model = Recognizer(context.directory / model_directory, "cpu").pipeline.model
        features = [model.front_end.extractor(FULL_SCALE * waveform) for waveform in waveforms]
        model_inputs = model.front_end(features, [""] * len(features))
        start_time = time.process_time()
        for model_input in model_inputs:
            list(model.acoustic_model.iterate_scores(model_input))
        cpu_s[variant] = time.process_time() - start_time
        size_bytes = max(
            path.stat().st_size for path in (context.directory / model_directory).glob("network.*")
        )
        wer = context.measure_wer(f"""
            hybrid transcribe {model_directory} work/data/test >hyp.txt
            hybrid score work/data/test/text hyp.txt""")
        note = f"{size_bytes / 1e6:.2f} MB; WER {wer}"
        print_comparison(f"network, {variant} against torch", cpu_s[variant], cpu_s["torch"], note)


def benchmark_startup(context: BenchmarkContext) -> None:
    """Print the wall-clock time of `hybrid transcribe` on 3 s of speech, as the minimum of three runs."""
    samples, sample_rate = soundfile.read(list_audio_paths(context, "dev")[0])
    soundfile.write(context.directory / "short.wav", samples[: 3 * sample_rate], sample_rate)
    for variant, model_directory in export_model_variants(context, "work/model", "model").items():
        script = f"hybrid transcribe {model_directory} short.wav"
        wall_s = min(context.run_script(script, core_count=2).wall_s for _ in range(3))
        print(f"first transcript, {variant}: {wall_s:.2f} s", flush=True)


def benchmark_biasing(context: BenchmarkContext) -> None:
    """Print the wall-clock time of `with_phrases` for lists of 100 OOV words, each of which needs G2P."""
    Recognizer(context.directory / "work/model").with_phrases(["hybridly"])  # loads the kernels
    recognizer = Recognizer(context.directory / "work/model")
    oov_words = [word + "ixo" for word in recognizer.pipeline.lang.words if word.isalpha()]
    wall_s = []
    for offset in range(3):
        start_time = time.perf_counter()
        recognizer.with_phrases(oov_words[offset :: len(oov_words) // 100][:100])
        wall_s.append(time.perf_counter() - start_time)
    print(f"adding 100 words: {wall_s[0]:.3f} s the first time, then {max(wall_s[1:]):.3f} s", flush=True)


def benchmark_streaming(context: BenchmarkContext) -> None:
    """Compare the CPU time of streaming dev in 0.5 s chunks with online2-wav-nnet3-latgen-faster.

    Kaldi runs the same weights, so --system must be an LF-MMI TDNN-F without convolutions.
    """
    model, sample_rate_flag = export_nnet3_model(context)
    config = model.default_beams
    mel_bin_count = len(model.front_end.cmvn.mean)
    write_lines(context.directory / "fbank.conf", [sample_rate_flag, f"--num-mel-bins={mel_bin_count}"])
    write_lines(context.directory / "cmvn.conf", ONLINE_CMVN_FLAGS.split())
    kaldi_usage = context.run_script(f"""
        awk '{{print $1, $1}}' dev/wav.scp >identity_spk2utt
        online2-wav-nnet3-latgen-faster --feature-type=fbank --fbank-config=fbank.conf \\
          --global-cmvn-stats=cmvn_stats --chunk-length=0.5 --frames-per-chunk=51 \\
          --cmvn-config=cmvn.conf --frame-subsampling-factor=3 --acoustic-scale=1 \\
          --beam={config.beam} --lattice-beam={config.lattice_beam} --max-active={config.max_active} \\
          nnet3.mdl nnet3.fst ark:identity_spk2utt scp:dev/wav.scp ark:nnet3.lat""")
    kaldi_wer = context.measure_wer(COMPUTE_KALDI_WER)
    (context.directory / "stream.py").write_text(_STREAMING_SOURCE)
    variants = export_model_variants(context, f"work/exp/{context.system}", "streaming")
    for variant, model_directory in variants.items():
        hybrid_usage = context.run_script(f"python stream.py {model_directory} >hyp.txt")
        note = f"WER {context.measure_wer('hybrid score dev/text hyp.txt')}; Kaldi {kaldi_wer}"
        print_comparison(f"stream, {variant}", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)
