"""The `hybrid lm` and `hybrid g2p` commands."""

import gzip
import json
import math
from pathlib import Path

import pytest

from hybrid.core.errors import HybridError
from hybrid.lang.lexicon import read_lexicon
from hybrid.lm.arpa import read_arpa
from hybrid.lm.kneser_ney import train_kneser_ney
from tests.oracles import compute_sentence_log_prob


@pytest.fixture
def run_command(run_hybrid, tmp_path, monkeypatch):
    """Return a function that runs a command line in a directory with texts, a lexicon and the LMs a and b."""
    monkeypatch.chdir(tmp_path)
    Path("pets.gz").write_bytes(gzip.compress(b"the cat sat\n\n<s> the dog sat </s>\r\nthe cat ran"))
    Path("money").write_text("the bank fell\nthe pound fell\n")
    Path("lexicon").write_text("cat K AE T\nsat S AE T\nthe DH AH\nthe(2) DH IY\nat AE T\ntab T AE B\nb B\n")
    Path("empty").write_text("\n")
    run_hybrid("lm", "train", "a", "pets.gz")
    run_hybrid("lm", "train", "b", "money", "--order", "2")
    return lambda command: run_hybrid(*command.split())


def test_lm_train_reads_multiple_files_and_lexicon_vocabulary(run_command):
    run_command("lm train out pets.gz money --vocabulary lexicon")
    text = ["the cat sat", "the dog sat", "the cat ran", "the bank fell", "the pound fell"]
    expected = train_kneser_ney(map(str.split, text), ["cat", "sat", "the", "at", "tab", "b"], 3)
    lm = read_arpa(Path("out/lm.arpa.gz"))
    assert lm.words == expected.words
    assert lm.log_probs == pytest.approx(expected.log_probs, abs=1e-5)


def test_lm_perplexity_prints_value_and_oov_rate(run_command, capsys):
    Path("dev").write_text("the cat sat\n")
    run_command("lm perplexity a/lm.arpa.gz dev")
    run_command("lm perplexity a/lm.arpa.gz money")
    in_vocabulary_line, oov_line = capsys.readouterr().out.splitlines()[-2:]
    log_prob = compute_sentence_log_prob(read_arpa(Path("a/lm.arpa.gz")), ["the", "cat", "sat"])
    assert in_vocabulary_line.startswith(f"perplexity {math.exp(-log_prob / 4):.2f} ")
    assert "2 sentences, 6 words, 4 OOVs (66.67%" in oov_line


def test_lm_interpolate_writes_normalized_or_tuned_weights(run_command):
    run_command("lm interpolate mix a/lm.arpa.gz b/lm.arpa.gz --weights 3,1")
    assert json.loads(Path("mix/weights.json").read_text()) == [0.75, 0.25]
    run_command("lm interpolate mix a/lm.arpa.gz b/lm.arpa.gz --dev money")
    assert json.loads(Path("mix/weights.json").read_text())[1] > 0.9


def test_lm_prune_limits_interpolated_lm_and_keeps_vocabulary(run_command):
    run_command("lm interpolate mix a/lm.arpa.gz b/lm.arpa.gz --dev money")
    run_command("lm prune mix/lm.arpa.gz small --ngrams 15")
    pruned_lm = read_arpa(Path("small/lm.arpa.gz"))
    assert sum(pruned_lm.ngram_counts) == 15
    assert {"cat", "bank"} <= set(pruned_lm.words)


def test_g2p_apply_writes_lexicons_and_omitted_words(run_command):
    Path("words").write_text("BAT 3\n[noise] 2\nthe\n")
    run_command("g2p train lexicon g2p")
    run_command("g2p apply g2p words new --variants 2")
    lexicon = read_lexicon(Path("new/lexicon.txt"))
    weighted_lexicon = read_lexicon(Path("new/lexiconp.txt"))
    assert lexicon[0] == weighted_lexicon[0] == ("BAT", ("B", "AE", "T"), 1)
    assert {entry.phones for entry in lexicon if entry.word == "the"} == {("DH", "AH"), ("DH", "IY")}
    assert Path("new/left_out.txt").read_text() == "[noise]\n"
    with pytest.raises(HybridError, match="would replace this input"):
        run_command("g2p apply g2p new/left_out.txt new")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("lm train out empty", "no words"),
        ("lm train out money --vocabulary empty", "no words"),
        ("lm prune a/lm.arpa.gz a", "would replace this input"),
        ("lm prune a/lm.arpa.gz out --ngrams 2", "limit of 2 n-grams is below"),
        ("lm prune money out", r"no \\data"),
        ("lm interpolate out a/lm.arpa.gz --weights 1", "at least 2 LMs, but got 1"),
        ("lm interpolate out a/lm.arpa.gz b/lm.arpa.gz", "exactly one of --weights and --dev"),
        ("lm interpolate out a/lm.arpa.gz b/lm.arpa.gz --weights 1,nan", "2 comma-separated positive"),
        ("g2p apply a money out", "g2p.json: no such file"),
    ],
)
def test_lm_and_g2p_commands_reject_invalid_input(run_command, command, expected_message):
    with pytest.raises(HybridError, match=expected_message):
        run_command(command)
