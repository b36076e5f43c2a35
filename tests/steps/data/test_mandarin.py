"""Tests of data preparation for Mandarin and for mixed Mandarin and English transcripts."""

import shutil
import subprocess

from hybrid.corpus.datadir import KaldiTextTable, read_data_dir
from hybrid.lang.lang import Lang
from tests.conftest import ROOT
from tests.steps.recipe_outputs import read_result

WRITTEN_FORMS = {"ab": "大", "bad": "Bad,", "cab": "妈\uff0c", "dec": "DEC", "e": "一", "ace": "ace。"}


def test_recipe_trains_on_unnormalized_mandarin_and_english(recipe, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(recipe.directory / split, tmp_path / split, ignore=shutil.ignore_patterns("*.wav"))
        text_path = tmp_path / split / "text"
        lines = []
        for utterance_id, words in KaldiTextTable(text_path).parse_transcripts().items():
            transcript = " ".join(WRITTEN_FORMS[word] for word in words).replace("大 ", "大")
            lines.append(f"{utterance_id} {transcript}")
        text_path.write_text("\n".join(lines))
    command = [ROOT / "egs/run.sh", "--train", "train", "--test", "test", "--stop-stage", "6"]
    subprocess.run([*command, "--config", recipe.directory / "quick.toml"], cwd=tmp_path, check=True)
    assert {"a4", "i1", "c"} <= set(Lang.load(tmp_path / "work/data/lang").phones.names)
    score = read_result(tmp_path / "work/exp/tri3/decode_test")["score"]
    expected_word_count = sum(len(utterance.words) for utterance in read_data_dir(recipe.directory / "test"))
    assert score["words"] == expected_word_count
    assert score["wer"] < 10


def test_common_voice_is_split_by_speaker_when_train_has_few_speakers(tmp_path):
    rows = [f'{speaker:02}\tc{speaker}.mp3\t"你好\uff0c世界\uff01\t2\n' for speaker in range(12)]
    rows_by_split = {
        "train": rows[10:],
        "dev": [],
        "test": rows[:10],
        "validated": [*rows, "11\tx.mp3\tOK吗\t2\n"],
    }
    for split, split_rows in rows_by_split.items():
        (tmp_path / f"{split}.tsv").write_text("client_id\tpath\tsentence\tup_votes\n" + "".join(split_rows))
    output_directory = tmp_path / "output"
    command = [ROOT / "utils/python.sh", ROOT / "local/commonvoice_zh.py"]
    subprocess.run([*command, output_directory, "--corpus", tmp_path], check=True)
    assert (output_directory / "test/text").read_text() == "c1 你 好 世 界\nc9 你 好 世 界\n"
    assert len(KaldiTextTable(output_directory / "train/text").values) == 8
    assert len(KaldiTextTable(output_directory / "dev/text").values) == 2
