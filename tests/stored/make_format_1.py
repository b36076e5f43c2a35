"""Write the fixtures of format version 1 with a checkout of release 0.1.0 (commit 37aaa0f).

Usage: python -m tests.stored.make_format_1 RELEASE_CHECKOUT

The fixtures stand for files that users have stored, so never write them again with a later release.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import synthetic

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")

# The commands whose outputs are stored. Each runs in the fixture directory and writes to `out`.
DECODE_COMMANDS = {
    "sat_gmm": "decode exp/tri3 data/test out",
    "lfmmi": "decode exp/dnn_lfmmi data/test out",
    "character_ctc": "decode exp/char data/test out",
    "attention_graph": "decode exp/attention data/test out",
    "onnx": "decode onnx data/test out",
    "int8": "decode int8 data/test out",
    "compiled_lm": "rescore exp/tri3/decode_test data/lm_big out",
    "lstm_lm": "rescore-neural exp/tri3/decode_test exp/lstm out",
    "attention_decoder": "rescore-attention exp/tri3/decode_test exp/attention out",
}
EXPORT_COMMANDS = {
    "features": "export features data/test mfcc ark,t:out",
    "alignments": "export alignments exp/tri3_ali_test ark,t:out",
    "lattices": "export lattices exp/tri3/decode_test ark,t:out",
}

_STORED_DIRECTORIES = (
    "audio data/test data/test/mfcc data/lm_big exp/tri3 exp/tri3/si exp/tri3/graph exp/tri3/decode_test "
    "exp/tri3_ali_test exp/tri3_ali_test/si exp/dnn_lfmmi exp/dnn_lfmmi/graph exp/char exp/char/graph "
    "exp/attention exp/attention/graph exp/lstm onnx onnx/graph int8 int8/graph"
)
_TRAINING_OPTIONS = (
    "learning_rate = 0.03\nbatch_frames = 800\nwarp = 0.02\nmasked_bins = 0\nmasked_frames = 0"
)
_CONFIG = f"""
[train-dnn]
width = 16
layers = 2
cnn_channels = 2
epochs = 12
{_TRAINING_OPTIONS}
[train-sequence]
epochs = 6
{_TRAINING_OPTIONS}
[train-ctc]
width = 24
layers = 1
cnn_channels = 0
epochs = 25
{_TRAINING_OPTIONS}
[train-attention]
width = 16
layers = 1
cnn_channels = 0
decoder_width = 16
epochs = 25
{_TRAINING_OPTIONS}
[train-lstm-lm]
width = 8
epochs = 3
"""
_RECIPE = """
hybrid() { "$0/utils/hybrid.sh" "$@"; }
options=(--work . --config config.toml --adapt false --end-to-end 'char attention')
"$0/egs/run.sh" "${options[@]}" --train train --test audio --lexicon lexicon.txt --stop-stage 4
hybrid train-sat 24 40 data/train data/lang exp/tri2_ali exp/tri3
hybrid align-data data/train data/lang exp/tri3 exp/tri3_ali
hybrid get-prons data/train data/lang exp/tri3_ali data/lang_prons
"$0/egs/run.sh" "${options[@]}" --stage 6 --neural-lm lstm
hybrid train-lm --order 2 data/train data/lang bigram
hybrid lm compile bigram/lm.arpa.gz data/lm_big
hybrid make-mfcc data/test
hybrid align-data data/test data/lang exp/tri3 exp/tri3_ali_test
hybrid export onnx exp/dnn_lfmmi onnx
hybrid quantize exp/dnn_lfmmi data/train int8
"""


def train_models(release_directory, work_directory):
    """Run the release's recipe on a synthetic corpus in `work_directory`."""
    synthetic.write_corpus(work_directory / "train", 10, 12, seed=1)
    audio_directory = work_directory / "audio"
    synthetic.write_corpus(audio_directory, 1, 3, seed=2)
    # Unlike a file name, a piped command is stored with its relative path.
    entries = [f"{path.stem} cat audio/{path.name} |\n" for path in sorted(audio_directory.glob("*.wav"))]
    (audio_directory / "wav.scp").write_text("".join(entries))
    lexicon = "".join(f"{word} {phones}\n" for word, phones in synthetic.LEXICON.items())
    (work_directory / "lexicon.txt").write_text(lexicon)
    (work_directory / "config.toml").write_text(_CONFIG)
    subprocess.run(["bash", "-ec", _RECIPE, release_directory], cwd=work_directory, check=True)


def copy_fixtures(work_directory):
    """Copy the files of the stored directories, without their logs and locks."""
    for name in _STORED_DIRECTORIES.split():
        (FIXTURE_DIRECTORY / name).mkdir(parents=True)
        for path in (work_directory / name).iterdir():
            if path.is_file() and path.name != ".lock":
                shutil.copy(path, FIXTURE_DIRECTORY / name)


def write_expected_outputs(release_directory, work_directory):
    """Store what the release computes from a copy of the fixtures."""
    shutil.copytree(FIXTURE_DIRECTORY, work_directory)
    expected_directory = FIXTURE_DIRECTORY / "expected"
    expected_directory.mkdir()
    output_path = work_directory / "out"

    def run_command(command):
        program = release_directory / "utils/hybrid.sh"
        return subprocess.check_output([program, *command.split()], cwd=work_directory)

    for name, command in DECODE_COMMANDS.items():
        run_command(command)
        shutil.copy(output_path / "words.ctm", expected_directory / f"{name}.ctm")
        (expected_directory / f"{name}.nbest").write_bytes(run_command("lattice nbest out --n 1"))
        shutil.rmtree(output_path)
    for name, command in EXPORT_COMMANDS.items():
        run_command(command)
        shutil.move(output_path, expected_directory / f"{name}.ark")


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        train_models(release, Path(temporary_directory, "training"))
        copy_fixtures(Path(temporary_directory, "training"))
        write_expected_outputs(release, Path(temporary_directory, "copy"))
