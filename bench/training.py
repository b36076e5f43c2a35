"""Benchmarks of feature extraction, GMM training, forced alignment and graph compilation."""

import soundfile

from bench.harness import BenchmarkContext, print_comparison
from hybrid.core.text_io import write_lines
from hybrid.corpus.audio import read_samples
from hybrid.corpus.datadir import read_data_dir, write_data_dir
from hybrid.corpus.utterance import Recording, Utterance
from hybrid.features.store import FeatureArchive
from hybrid.lm.arpa import write_arpa
from hybrid.lm.ngram import NgramModel

_PREPARE_KALDI_LANG = """
rm -rf kaldi_dict kaldi_lang kaldi_lang_test kaldi_tmp; cp -r dict kaldi_dict
utils/prepare_lang.sh kaldi_dict '<unk>' kaldi_tmp kaldi_lang
utils/format_lm.sh kaldi_lang lm.arpa.gz kaldi_dict/lexicon.txt kaldi_lang_test
"""
# A Kaldi lang with hybrid's phone ids. hybrid has no SPN outside a word, so it is listed as non-silence.
_PREPARE_EXPORTED_LANG = """
rm -rf exported_lang exported_dict exported_tmp; cp -r dict exported_dict
echo SIL | tee exported_dict/extra_questions.txt >exported_dict/silence_phones.txt
echo SPN >>exported_dict/nonsilence_phones.txt
utils/prepare_lang.sh --phone-symbol-table exported/phones.txt \\
  exported_dict '<unk>' exported_tmp exported_lang
"""
_PREPARE_HYBRID_LANG = """
rm -rf lang lang_test
hybrid prepare-lang work/data/train lang --lexicon dict --g2p false
hybrid format-lm lang lm.arpa.gz lang_test
"""


def export_gmm_to_kaldi(context: BenchmarkContext) -> None:
    """Export the speaker-independent tri3 model and its graph to `exported/`, unless that exists."""
    context.run_if_missing(
        "exported", "hybrid export kaldi work/exp/tri3/si exported --graph work/exp/tri3/graph"
    )


def copy_data_as_wav(context: BenchmarkContext, set_name: str) -> str:
    """Copy a data set to `{set_name}` and `kaldi_{set_name}`. Return Kaldi's --sample-frequency flag.

    Both copies use the same 16-bit WAV files, and utterance ids that sort by speaker, as Kaldi requires.
    """
    sample_rate = FeatureArchive(context.directory / "work/data/train", "mfcc").feature_options.sample_rate
    assert sample_rate is not None
    if not (context.directory / set_name).exists():
        (context.directory / "wav").mkdir(exist_ok=True)
        copies = []
        for index, utterance in enumerate(read_data_dir(context.directory / "work/data" / set_name)):
            copy_id = f"{utterance.speaker}-{index:06}"
            audio_path = context.directory / "wav" / f"{set_name}{index}.wav"
            samples = read_samples(utterance, sample_rate).clip(-32768, 32767).astype("int16")
            soundfile.write(audio_path, samples, sample_rate)
            recording = Recording(copy_id, str(audio_path))
            copies.append(Utterance(copy_id, recording, utterance.speaker, utterance.words))
        write_data_dir(context.directory / set_name, copies)
        write_data_dir(context.directory / f"kaldi_{set_name}", copies)
    return f"--sample-frequency={sample_rate}"


def _write_lexicon_and_lm(context: BenchmarkContext) -> None:
    """Write the recipe's lexicon as `dict/` and its LM as `lm.arpa.gz`, which both toolkits read."""
    export_gmm_to_kaldi(context)
    context.run_if_missing("dict", "cp -r exported/dict dict; rm dict/lexiconp.txt")
    write_arpa(context.directory / "lm.arpa.gz", NgramModel.load(context.directory / "work/data/lm"))


def benchmark_features(context: BenchmarkContext) -> None:
    """Compare the CPU time of MFCC and Fbank extraction on train."""
    sample_rate_flag = copy_data_as_wav(context, "train")
    for feature_type, kaldi_flag in (("mfcc", "--use-energy=false"), ("fbank", "--num-mel-bins=40")):
        hybrid_usage = context.run_script(f"rm -rf train/{feature_type}; hybrid make-{feature_type} train")
        kaldi_command = f"compute-{feature_type}-feats {sample_rate_flag} {kaldi_flag}"
        kaldi_usage = context.run_script(f"{kaldi_command} --dither=1 scp:train/wav.scp ark:feats.ark")
        no_dither_usage = context.run_script(f"{kaldi_command} --dither=0 scp:train/wav.scp ark:feats.ark")
        note = f"Kaldi without dither: {no_dither_usage.cpu_s:.2f} s"
        print_comparison(f"features, {feature_type}", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)


def benchmark_gmm_training(context: BenchmarkContext) -> None:
    """Compare the CPU time of training from monophones to SAT.

    Kaldi follows its standard recipe, with monophones on the 500 shortest utterances and boosted silence.
    """
    _write_lexicon_and_lm(context)
    for set_name in ("train", "dev", "test"):
        sample_rate_flag = copy_data_as_wav(context, set_name)
    write_lines(context.directory / "mfcc.conf", ["--use-energy=false", sample_rate_flag])
    context.run_script(f"""{_PREPARE_KALDI_LANG}{_PREPARE_HYBRID_LANG}
        hybrid make-mfcc train
        steps/make_mfcc.sh --nj 1 --mfcc-config mfcc.conf kaldi_train
        steps/compute_cmvn_stats.sh kaldi_train
        utils/subset_data_dir.sh --shortest kaldi_train "$(head -n 500 kaldi_train/text | wc -l)" short""")
    sizes = context.gmm_sizes
    hybrid_usage = context.run_script(f"""
        hybrid train-mono train lang mono
        hybrid align-data train lang mono mono_ali
        hybrid train-deltas {sizes} train lang mono_ali tri1
        hybrid align-data train lang tri1 tri1_ali
        hybrid train-lda-mllt {sizes} train lang tri1_ali tri2
        hybrid align-data train lang tri2 tri2_ali
        hybrid train-sat {sizes} train lang tri2_ali tri3""")
    inputs = "kaldi_train kaldi_lang"
    kaldi_usage = context.run_script(f"""
        steps/train_mono.sh --nj 1 --boost-silence 1.25 short kaldi_lang kaldi_exp/mono
        steps/align_si.sh --nj 1 --boost-silence 1.25 {inputs} kaldi_exp/mono kaldi_exp/mono_ali
        steps/train_deltas.sh --boost-silence 1.25 {sizes} {inputs} kaldi_exp/mono_ali kaldi_exp/tri1
        steps/align_si.sh --nj 1 {inputs} kaldi_exp/tri1 kaldi_exp/tri1_ali
        steps/train_lda_mllt.sh --splice-opts '--left-context=3 --right-context=3' {sizes} \\
          {inputs} kaldi_exp/tri1_ali kaldi_exp/tri2
        steps/align_si.sh --nj 1 --use-graphs true {inputs} kaldi_exp/tri2 kaldi_exp/tri2_ali
        steps/train_sat.sh {sizes} {inputs} kaldi_exp/tri2_ali kaldi_exp/tri3""")
    wer = context.measure_wer("""
        hybrid get-prons train lang tri2_ali lang_prons
        hybrid format-lm lang_prons lm.arpa.gz lang_prons_test
        hybrid mkgraph lang_prons_test tri3 tri3/graph
        hybrid decode tri3 dev tri3/dev --tune
        hybrid decode tri3 test tri3/test --weights-from tri3/dev""")
    note = f"hybrid's test WER at these sizes: {wer}"
    print_comparison(f"GMM training, {sizes}", hybrid_usage.cpu_s, kaldi_usage.cpu_s, note)


def benchmark_alignment(context: BenchmarkContext) -> None:
    """Compare the CPU time of aligning train with one GMM. Only hybrid's time includes feature transforms."""
    _write_lexicon_and_lm(context)
    context.run_script(f"""
        {_PREPARE_EXPORTED_LANG}
        hybrid export features work/data/train mfcc ark:train.ark --model work/exp/tri3/si
        utils/sym2int.pl --map-oov '<unk>' -f 2- exported_lang/words.txt work/data/train/text >train.int
        gmm-copy exported/final.mdl binary.mdl""")
    hybrid_usage = context.run_script("hybrid align-data work/data/train work/data/lang work/exp/tri3/si ali")
    kaldi_usage = context.run_script("""
        compile-train-graphs exported/tree binary.mdl exported_lang/L.fst ark:train.int ark:- |
        gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=40 \\
          binary.mdl ark:- ark:train.ark ark:kaldi.ali""")
    print_comparison("forced alignment", hybrid_usage.cpu_s, kaldi_usage.cpu_s)


def benchmark_graph_compilation(context: BenchmarkContext) -> None:
    """Compare the CPU time from the lexicon and the ARPA file to HCLG, with the same tree."""
    _write_lexicon_and_lm(context)
    hybrid_usage = context.run_script(f"{_PREPARE_HYBRID_LANG} hybrid mkgraph lang_test work/exp/tri3 graph")
    kaldi_usage = context.run_script(f"""{_PREPARE_EXPORTED_LANG}
        utils/format_lm.sh exported_lang lm.arpa.gz dict/lexicon.txt exported_lang_test
        utils/mkgraph.sh exported_lang_test exported kaldi_graph""")
    print_comparison("lexicon, G and HCLG", hybrid_usage.cpu_s, kaldi_usage.cpu_s)
