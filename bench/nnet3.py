"""Audio-to-lattice decoding against Kaldi, which runs the same weights converted to an nnet3 model."""

from typing import Any

import numpy as np
import torch

from bench.harness import BenchmarkContext, print_comparison
from bench.training import copy_data_as_wav
from hybrid.core.text_io import write_lines
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.acoustic_model import TorchAcousticModel

COMPUTE_KALDI_WER = """lattice-best-path ark:nnet3.lat ark,t:- 2>/dev/null |
    utils/int2sym.pl -f 2- nnet3/words.txt | compute-wer --text ark:dev/text ark:-"""
# A running mean from the start of the utterance, with 100 frames of global statistics as its prior.
ONLINE_CMVN_FLAGS = "--cmn-window=1000000 --speaker-frames=100 --global-frames=100"


def _format_kaldi_matrix(values: torch.Tensor | np.ndarray) -> str:
    """Return a vector or a matrix in Kaldi's text format."""
    rows = np.atleast_2d(np.asarray(values))
    return "[ " + "\n".join(" ".join(f"{value:.7g}" for value in row) for row in rows) + " ]"


class _Nnet3Builder:
    """Builds a sequence of nnet3 components in Kaldi's text format."""

    def __init__(self, input_dim: int) -> None:
        self._node_lines = [f"input-node name=input dim={input_dim}"]
        self._component_lines: list[str] = []
        self.last_node = "input"

    def add_component(self, component_type: str, fields: str, input_descriptor: str | None = None) -> None:
        """Append a component whose input is `input_descriptor`, or by default the last node."""
        name = f"c{len(self._component_lines)}"
        self._node_lines.append(
            f"component-node name={name} component={name} input={input_descriptor or self.last_node}"
        )
        self._component_lines.append(
            f"<ComponentName> {name} <{component_type}Component> {fields} </{component_type}Component>"
        )
        self.last_node = name

    def add_tdnn(self, weight: torch.Tensor, bias: torch.Tensor | None, time_offsets: range) -> None:
        """Append an affine layer. `weight` has shape (output_dim, len(time_offsets) * input_dim)."""
        fields = [
            "<LearningRate> 0",
            f"<TimeOffsets> [ {' '.join(map(str, time_offsets))} ]",
            f"<LinearParams> {_format_kaldi_matrix(weight)}",
            f"<BiasParams> {'[ ]' if bias is None else _format_kaldi_matrix(bias)}",
            # The remaining fields are required, but affect only training.
            "<OrthonormalConstraint> 0 <UseNaturalGradient> F",
            "<NumSamplesHistory> 2000 <AlphaInOut> 4 4 <RankInOut> 20 20",
        ]
        self.add_component("Tdnn", " ".join(fields))

    def add_relu_batch_norm(self, batch_norm: torch.nn.BatchNorm1d) -> None:
        """Append a ReLU, then `batch_norm` as a fixed scale and offset."""
        scales, offsets = _fold_batch_norm(batch_norm)
        self.add_component("RectifiedLinear", f"<Dim> {len(scales)} <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0")
        self.add_component(
            "ScaleAndOffset",
            f"<LearningRate> 0 <Dim> {len(scales)} <Scales> {_format_kaldi_matrix(scales)} "
            f"<Offsets> {_format_kaldi_matrix(offsets)} <UseNaturalGradient> F <Rank> 20",
        )

    def to_lines(self) -> list[str]:
        """Return the lines of a raw nnet3 model whose output is the last node."""
        return [
            "<Nnet3> ",
            *self._node_lines,
            f"output-node name=output input={self.last_node}",
            "",
            f"<NumComponents> {len(self._component_lines)}",
            *self._component_lines,
            "</Nnet3>",
        ]


def _fold_batch_norm(batch_norm: torch.nn.BatchNorm1d) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the per-channel scales and offsets that are equivalent to `batch_norm` in evaluation mode."""
    assert batch_norm.running_mean is not None and batch_norm.running_var is not None
    scales = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()
    return scales, batch_norm.bias - scales * batch_norm.running_mean


def _convert_to_nnet3(model: AsrModel) -> list[str]:
    """Return the TDNN-F of `model` as lines of a raw nnet3 model that includes variance normalization."""
    assert isinstance(model.acoustic_model, TorchAcousticModel), "--system must be a PyTorch model"
    network: Any = model.acoustic_model.network.requires_grad_(False).cpu()
    assert network.options.encoder == "tdnnf", "--system must be trained with --encoder tdnnf"
    assert not network.front.cnn, "--system must be trained with --cnn-channels 0"
    input_linear, _, input_norm, *tdnnf_layers, prefinal_linear, prefinal_norm = network.encoder
    stddev = torch.from_numpy(model.front_end.cmvn.stddev)
    splice_context = network.options.context
    builder = _Nnet3Builder(input_dim=len(stddev))
    builder.add_tdnn(
        input_linear.weight / stddev.repeat(2 * splice_context + 1),
        input_linear.bias,
        range(1 - splice_context, 2 + splice_context),
    )
    builder.add_relu_batch_norm(input_norm)
    for layer in tdnnf_layers:
        bypass_node = builder.last_node
        current_frame_weight, previous_frame_weight = layer.narrow.weight.chunk(2)
        expansion_linear, _, batch_norm, _ = layer.widen
        builder.add_tdnn(
            torch.cat([previous_frame_weight, current_frame_weight], dim=1), None, range(-3, 1, 3)
        )
        builder.add_tdnn(expansion_linear.weight, expansion_linear.bias, range(0, 4, 3))
        builder.add_relu_batch_norm(batch_norm)
        builder.add_component(
            "NoOp",
            f"<Dim> {network.options.width} <BackpropScale> 1",
            f"Sum(Scale(0.66, {bypass_node}), {builder.last_node})",
        )
    scales, offsets = _fold_batch_norm(prefinal_norm)
    builder.add_tdnn(scales[:, None] * prefinal_linear.weight, offsets, range(1))
    builder.add_tdnn(network.output.weight, network.output.bias, range(1))
    return builder.to_lines()


def export_nnet3_model(context: BenchmarkContext) -> tuple[AsrModel, str]:
    """Write --system as nnet3.mdl, nnet3.fst and cmvn_stats, copy dev, and compile hybrid's kernels.

    Returns the model and Kaldi's --sample-frequency flag.
    """
    model_directory = f"work/exp/{context.system}"
    model = AsrModel.load(context.directory / model_directory)
    sample_rate_flag = copy_data_as_wav(context, "dev")
    mean = model.front_end.cmvn.mean
    cmvn_stats = 1e6 * np.array([[*mean, 1], [*mean**2 + 1, 0]])  # sums and sums of squares, unit variance
    write_lines(context.directory / "nnet3.raw", _convert_to_nnet3(model))
    write_lines(context.directory / "cmvn_stats", [_format_kaldi_matrix(cmvn_stats)])
    context.run_script(f"""
        hybrid export kaldi {model_directory} nnet3
        nnet3-am-init nnet3/final.mdl nnet3.raw nnet3.mdl
        fstconvert --fst_type=const nnet3/HCLG.fst nnet3.fst
        hybrid data subset dev 1 one_utterance
        hybrid decode {model_directory} one_utterance decode_warmup""")
    return model, sample_rate_flag


def benchmark_audio_to_lattices(context: BenchmarkContext) -> None:
    """Compare the CPU time from dev audio to lattices. hybrid's time also includes decoding the words.

    --system must be an LF-MMI TDNN-F without convolutions.
    """
    model, sample_rate_flag = export_nnet3_model(context)
    config = model.default_beams
    mel_bin_count = len(model.front_end.cmvn.mean)
    kaldi_usage = context.run_script(f"""
        compute-fbank-feats {sample_rate_flag} --num-mel-bins={mel_bin_count} scp:dev/wav.scp ark:- |
        apply-cmvn-online {ONLINE_CMVN_FLAGS} cmvn_stats ark:- ark:- |
        nnet3-latgen-faster --frame-subsampling-factor=3 --frames-per-chunk=141 --acoustic-scale=1 \\
          --beam={config.beam} --lattice-beam={config.lattice_beam} --max-active={config.max_active} \\
          --allow-partial=true nnet3.mdl nnet3.fst ark:- ark:nnet3.lat""")
    kaldi_wer = context.measure_wer(COMPUTE_KALDI_WER)
    for precision in ("bf16", "fp32"):
        hybrid_usage = context.run_script(
            f"hybrid decode work/exp/{context.system} dev decode_{precision} "
            f"--mbr false --precision {precision}"
        )
        hybrid_wer = context.read_text(f"decode_{precision}/wer.txt").split()[1]
        note = f"WER {hybrid_wer}; Kaldi {kaldi_wer}"
        print_comparison(f"audio to lattices, {precision}", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)
