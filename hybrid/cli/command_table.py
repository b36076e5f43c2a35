"""The table of commands. A command's module is imported only when it runs, so `hybrid --help` is fast."""

import importlib
from collections.abc import Callable
from typing import NamedTuple


class Command(NamedTuple):
    """One subcommand of `hybrid`.

    Attributes:
        entry_point: The command's function, as `module:name` relative to the `hybrid` package.
        summary: The one-line description in `--help`.
        has_kaldi_flags: Whether its arguments are in Kaldi's flag syntax.
    """

    entry_point: str
    summary: str
    has_kaldi_flags: bool = False

    @property
    def function(self) -> Callable[..., None]:
        """The command's function. The first access imports its module."""
        module_name, function_name = self.entry_point.split(":")
        return getattr(importlib.import_module(f"hybrid.{module_name}"), function_name)


# The commands that `hybrid --help` lists, by heading.
COMMAND_GROUPS = {
    "Setup": {
        "init": Command("cli.commands.init:install_recipes", "copy the recipes into a directory"),
        "doctor": Command(
            "cli.commands.doctor:print_diagnostics", "print versions, devices and installed extras"
        ),
        "config check": Command("cli.config:check_configs", "validate every section of TOML config files"),
    },
    "Recognition": {
        "transcribe": Command(
            "cli.commands.transcribe:transcribe_audio",
            "transcribe audio to text or subtitles, with phrase biasing",
        ),
        "align": Command(
            "cli.commands.align:align_text", "force-align a transcript to audio, by word or phone"
        ),
        "serve": Command("serve.command:serve_model", "serve a model over WebSocket and HTTP"),
    },
    "Data preparation": {
        "data import": Command(
            "steps.data.prepare:import_data", "convert a dataset to a data directory, normalizing its text"
        ),
        "data check": Command("steps.data.validate:check_data", "validate a dataset and list its errors"),
        "data repair": Command(
            "steps.data.validate:repair_data", "copy a dataset without its invalid entries"
        ),
        "data combine": Command("steps.data.prepare:combine_data", "merge datasets into one data directory"),
        "data subset": Command("steps.data.prepare:subset_data", "write a subset of a data directory"),
        "beamform": Command(
            "steps.data.beamform:beamform_data", "beamform microphone-array recordings to one channel"
        ),
    },
    "Features": {
        "make-mfcc": Command("steps.data.features:make_mfcc", "extract MFCCs to DATA/mfcc"),
        "make-fbank": Command("steps.data.features:make_fbank", "extract log mel filterbanks to DATA/fbank"),
        "make-spectrogram": Command(
            "steps.data.features:make_spectrogram", "extract log spectrograms to DATA/spectrogram"
        ),
        "make-pretrained": Command(
            "steps.data.features:make_pretrained", "extract a pretrained encoder's output to DATA/pretrained"
        ),
        "augment": Command(
            "steps.data.augment:augment_data", "extract features with noise, RIR and speed augmentation"
        ),
    },
    "Lexicons": {
        "prepare-lang": Command(
            "steps.lang.prepare_lang:prepare_lang", "build a lang directory from a lexicon"
        ),
        "prepare-units": Command(
            "steps.lang.prepare_lang:prepare_token_lang",
            "build a lang directory of character or subword tokens",
        ),
        "get-prons": Command(
            "steps.lang.pronunciation_probs:estimate_pronunciation_probs",
            "estimate pronunciation probabilities from alignments",
        ),
        "g2p train": Command(
            "steps.lang.g2p:train_g2p", "train a grapheme-to-phoneme (G2P) model on a lexicon"
        ),
        "g2p apply": Command(
            "steps.lang.g2p:apply_g2p", "generate a lexicon for a word list with a G2P model"
        ),
    },
    "Language models": {
        "train-lm": Command(
            "steps.lang.ngram_lm:train_lm", "train a Kneser-Ney n-gram LM on a data directory"
        ),
        "lm train": Command(
            "steps.lang.ngram_lm:train_lm_on_text", "train a Kneser-Ney n-gram LM on plain text"
        ),
        "lm prune": Command("steps.lang.ngram_lm:prune_lm", "prune an n-gram LM by relative entropy"),
        "lm interpolate": Command("steps.lang.ngram_lm:interpolate_lms", "interpolate n-gram LMs into one"),
        "lm perplexity": Command(
            "steps.lang.ngram_lm:print_perplexity", "print an LM's perplexity and OOV rate on a text"
        ),
        "lm compile": Command("steps.lang.ngram_lm:compile_lm", "compile an ARPA LM for rescoring"),
        "train-lstm-lm": Command("steps.train.lstm_lm:train_lstm_lm", "train an LSTM LM"),
    },
    "GMM training and alignment": {
        "train-mono": Command("steps.train.gmm:train_mono", "train monophones from a flat start"),
        "train-deltas": Command("steps.train.gmm:train_deltas", "train tied triphones on delta features"),
        "train-lda-mllt": Command(
            "steps.train.gmm:train_lda_mllt", "train tied triphones on LDA+MLLT features"
        ),
        "train-sat": Command("steps.train.gmm:train_sat", "train tied triphones with SAT (fMLLR)"),
        "align-data": Command(
            "steps.align.align:align_data", "force-align a data directory, with fMLLR for a SAT model"
        ),
        "get-train-ctm": Command(
            "steps.align.get_train_ctm:write_train_ctm", "write alignments as CTM and as lhotse manifests"
        ),
        "find-bad-utts": Command(
            "steps.align.find_bad_utts:find_bad_utterances",
            "rank utterances by alignment score, to find bad transcripts",
        ),
    },
    "Network training": {
        "train-dnn": Command(
            "steps.train.network:train_dnn", "train a network with cross-entropy, VTLP and SpecAugment"
        ),
        "train-sequence": Command(
            "steps.train.network:train_sequence",
            "sequence-train a network with LF-MMI, CTC, sMBR, MPE or MMI",
        ),
        "train-ctc": Command("steps.train.network:train_ctc", "train an encoder end to end with CTC"),
        "train-attention": Command(
            "steps.train.network:train_attention", "train a joint CTC/attention encoder-decoder"
        ),
    },
    "Adaptation and compression": {
        "adapt": Command(
            "steps.train.fine_tune:adapt_model",
            "fine-tune a model on transcripts or pseudo-labels",
        ),
        "add-wiener": Command("steps.train.enhancement:add_wiener_filter", "add a Wiener filter to a model"),
        "add-denoiser": Command(
            "steps.train.enhancement:add_denoiser", "add a denoising autoencoder to a model"
        ),
        "distil": Command(
            "steps.train.compress:write_distilled_model", "train a smaller network by knowledge distillation"
        ),
        "prune": Command(
            "steps.train.compress:write_pruned_model", "prune a network's channels and fine-tune it"
        ),
        "quantize": Command(
            "steps.train.compress:write_quantized_model", "quantize a network to INT8 for ONNX Runtime"
        ),
    },
    "Graphs and decoding": {
        "format-lm": Command("steps.lang.mkgraph:format_lm", "compose a lang directory's lexicon with an LM"),
        "mkgraph": Command("steps.lang.mkgraph:make_graph", "compile the HCLG decoding graph"),
        "graph": Command(
            "steps.lang.mkgraph:rebuild_graph", "rebuild a model's graph with another LM or lexicon"
        ),
        "decode": Command(
            "steps.decode.decode:decode_dataset", "decode a data directory, and print the WER if it has text"
        ),
    },
    "Lattices and rescoring": {
        "rescore": Command(
            "steps.decode.rescore_ngram:rescore_with_ngram_lm", "rescore lattices with another n-gram LM"
        ),
        "rescore-neural": Command(
            "steps.decode.rescore_nbest:rescore_with_neural_lm", "rescore n-best lists with a neural LM"
        ),
        "rescore-attention": Command(
            "steps.decode.rescore_nbest:rescore_with_attention",
            "rescore n-best lists with an attention model",
        ),
        "lattice nbest": Command("cli.commands.lattice:print_nbest", "print each utterance's n-best list"),
        "lattice oracle": Command(
            "cli.commands.lattice:print_oracle_wer", "print the oracle WER and the lattice depth"
        ),
        "lattice draw": Command("cli.commands.lattice:draw_lattice", "print one lattice in Graphviz format"),
    },
    "Evaluation": {
        "score": Command("cli.commands.score:print_error_rates", "print WER, SER and CER"),
        "compare": Command(
            "cli.commands.compare:compare_systems", "compare systems by paired bootstrap, and write a report"
        ),
        "diagnose": Command(
            "steps.evaluate.error_analysis:analyze_errors",
            "classify a decode's errors by cause, for the report",
        ),
        "robustness": Command(
            "steps.evaluate.robustness:measure_robustness",
            "measure WER by noise type, SNR and reverberation (RIR)",
        ),
        "results": Command(
            "steps.evaluate.results:collect_results",
            "write results.json, timings.json, report.html and model/",
        ),
    },
    "Export": {
        "export onnx": Command("steps.export.network:export_onnx", "convert a model's network to ONNX"),
        "export torch": Command(
            "steps.export.network:export_torch", "write a network as a torch.export program"
        ),
        "export k2": Command("steps.export.k2:export_k2", "write a model's graph as a k2 FSA"),
    },
    "Kaldi interoperability": {
        "export kaldi": Command(
            "steps.export.kaldi:export_kaldi", "write a model and its graph in Kaldi's formats"
        ),
        "export features": Command("steps.export.kaldi:export_features", "write features to a Kaldi table"),
        "export alignments": Command(
            "steps.export.kaldi:export_alignments", "write alignments to a Kaldi table"
        ),
        "export lattices": Command("steps.export.kaldi:export_lattices", "write lattices to a Kaldi table"),
        "import mfcc": Command("steps.export.kaldi:import_mfcc", "import DATA/mfcc from a Kaldi table"),
        "import fbank": Command("steps.export.kaldi:import_fbank", "import DATA/fbank from a Kaldi table"),
        "import alignments": Command(
            "steps.export.kaldi:import_alignments", "convert Kaldi alignments to a model's decision tree"
        ),
        "latgen": Command(
            "cli.commands.latgen:generate_lattices",
            "generate lattices like Kaldi's latgen-faster-mapped",
            has_kaldi_flags=True,
        ),
    },
}

PUBLIC_COMMANDS = {name: command for group in COMMAND_GROUPS.values() for name, command in group.items()}

# Only the recipe scripts call these. They are neither listed nor suggested.
INTERNAL_COMMANDS = {
    "recipe start": Command(
        "cli.commands.recipe_start:start_recipe_run", "validate a run's config files and record its command"
    ),
    "recipe check-options": Command(
        "cli.commands.recipe:check_recipe_options", "validate a recipe's tag, criteria and test set names"
    ),
    "recipe check-network": Command(
        "cli.commands.recipe:check_network", "verify that a network was trained with the given options"
    ),
    "recipe select-graph": Command(
        "cli.commands.recipe:print_graph_model", "print the model whose graph a network decodes with"
    ),
    "recipe list-criteria": Command(
        "cli.commands.recipe:print_criteria", "print the names of the sequence criteria"
    ),
}

COMMANDS = PUBLIC_COMMANDS | INTERNAL_COMMANDS
