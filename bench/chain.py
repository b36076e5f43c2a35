"""LF-MMI training against Kaldi's chain training, with the same tree, alignments and TDNN-F size."""

import re

import numpy as np

from bench.harness import BenchmarkContext, print_comparison
from hybrid.core.array_archive import ArrayArchive
from hybrid.core.ragged import Ragged
from hybrid.core.text_io import write_lines
from hybrid.hmm.alignment import split_to_phones
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import CENTER

_LAYER_COUNT = 7
_HIDDEN_DIM = 384
_BOTTLENECK_DIM = 64
_CHUNK_FRAMES = 150
_MINIBATCH_COUNT = 100
_CHUNKS_PER_MINIBATCH = 32
_SUBSAMPLING_FACTOR = 3
_FRAMES_PER_HOUR = 360_000
_ALIGNMENT_DIRECTORY = "work/exp/tri3_ali"


def _write_phone_alignments(context: BenchmarkContext) -> None:
    """Write `phones` and `timed_phones`, as Kaldi's ali-to-phones does without and with --write-lengths."""
    transition_model = TransitionModel.load(context.directory / _ALIGNMENT_DIRECTORY)
    alignments = ArrayArchive(context.directory / _ALIGNMENT_DIRECTORY, ALIGNMENT_ARCHIVE)
    phone_lines = []
    timed_phone_lines = []
    for utterance_id in sorted(alignments.lengths):
        segments = split_to_phones(transition_model, Ragged.from_rows(alignments.read([utterance_id])))
        phone_ids = segments.phone_contexts[:, CENTER]
        lengths = np.bincount(segments.frame_to_segment)
        timed_phones = [f"{phone_id} {length}" for phone_id, length in zip(phone_ids, lengths, strict=True)]
        phone_lines.append(f"{utterance_id} " + " ".join(map(str, phone_ids)))
        timed_phone_lines.append(f"{utterance_id} " + " ; ".join(timed_phones))
    write_lines(context.directory / "phones", phone_lines)
    write_lines(context.directory / "timed_phones", timed_phone_lines)


def _write_xconfig(context: BenchmarkContext, pdf_count: int) -> None:
    layer_options = f"dim={_HIDDEN_DIM} bottleneck-dim={_BOTTLENECK_DIM} time-stride=3"
    splice_offsets = ",".join(map(str, range(-5, 6)))
    lines = [
        "input dim=40 name=input",
        f"relu-batchnorm-layer name=first dim={_HIDDEN_DIM} input=Append({splice_offsets})",
        *(f"tdnnf-layer name=tdnnf{index} {layer_options}" for index in range(_LAYER_COUNT)),
        f"linear-component name=last dim={2 * _BOTTLENECK_DIM}",
        f"output-layer name=output include-log-softmax=false dim={pdf_count}",
        f"output-layer name=output-xent input=last dim={pdf_count}",
    ]
    write_lines(context.directory / "network.xconfig", lines)


def _measure_kaldi_throughput(context: BenchmarkContext, pdf_count: int) -> float:
    """Return the input frames per CPU second of nnet3-chain-train, on egs that are generated beforehand."""
    _write_phone_alignments(context)
    _write_xconfig(context, pdf_count)
    context_frames = 5 + 3 * _LAYER_COUNT
    context.run_script(f"""
        hybrid export kaldi work/exp/dnn_lfmmi chain
        hybrid export features work/data/train fbank ark,scp:fbank.ark,fbank.scp
        chain-est-phone-lm --num-extra-lm-states=500 ark:phones phone_lm.fst
        chain-make-den-fst chain/tree chain/final.mdl phone_lm.fst den.fst normalization.fst
        steps/nnet3/xconfig_to_configs.py --xconfig-file network.xconfig --config-dir configs
        nnet3-init configs/final.config 0.raw
        chain-get-supervision --frame-subsampling-factor=3 --left-tolerance=5 --right-tolerance=5 \\
          chain/tree chain/final.mdl ark:timed_phones ark:supervision
        awk 'NR == FNR {{aligned[$1]; next}} $1 in aligned' phones fbank.scp | sort |
        apply-cmvn-sliding scp:- ark:- |
        nnet3-chain-get-egs --left-context={context_frames} --right-context={context_frames} \\
          --num-frames={_CHUNK_FRAMES} --frame-subsampling-factor=3 \\
          normalization.fst ark:- ark:supervision ark:- |
        nnet3-chain-subset-egs --n={_MINIBATCH_COUNT * _CHUNKS_PER_MINIBATCH} ark:- ark:- |
        nnet3-chain-merge-egs --minibatch-size={_CHUNKS_PER_MINIBATCH} ark:- ark:egs""")
    usage = context.run_script(
        """nnet3-chain-train --use-gpu=no --xent-regularize=0.1 --leaky-hmm-coefficient=0.1 \\
          0.raw den.fst ark:egs 1.raw"""
    )
    output_frames = float(re.findall(r"for 'output' is .* over (\S+) frames", context.read_text("log"))[-1])
    return _SUBSAMPLING_FACTOR * output_frames / usage.cpu_s


def benchmark_lfmmi_training(context: BenchmarkContext) -> None:
    """Compare the CPU time per hour of training audio. Requires stage 8 of the recipe.

    hybrid's time also includes chunk sampling, augmentation and its convolutional front end.
    """
    transition_model = TransitionModel.load(context.directory / "work/exp/dnn_lfmmi")
    kaldi_frames_per_s = _measure_kaldi_throughput(context, transition_model.pdf_count)
    alignments = ArrayArchive(context.directory / _ALIGNMENT_DIRECTORY, ALIGNMENT_ARCHIVE)
    frame_count = sum(alignments.lengths.values())
    inputs = f"work/data/train work/data/lang {_ALIGNMENT_DIRECTORY}"
    size_flags = f"--layers {_LAYER_COUNT} --width {_HIDDEN_DIM} --bottleneck {_BOTTLENECK_DIM}"
    context.run_script(f"hybrid train-dnn {inputs} initial_model {size_flags} --epochs 1", core_count=2)
    for precision in ("bf16", "fp32"):
        flags = f"--epochs 1 --leaves {transition_model.tree.pdf_count} --precision {precision}"
        usage = context.run_script(f"hybrid train-sequence {inputs} initial_model {precision} {flags}")
        hybrid_frames_per_s = frame_count / usage.cpu_s
        print_comparison(
            f"LF-MMI, per hour, {precision}",
            _FRAMES_PER_HOUR / hybrid_frames_per_s,
            _FRAMES_PER_HOUR / kaldi_frames_per_s,
            f"{hybrid_frames_per_s:.0f} and {kaldi_frames_per_s:.0f} frames/s",
        )
