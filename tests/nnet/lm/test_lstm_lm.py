import pytest
import torch

from hybrid.nnet.lm.lstm_lm import LstmLm
from hybrid.nnet.options import LstmLmOptions, TrainingOptions
from hybrid.nnet.train.trainer import Trainer, TrainerPaths
from tests.nnet.devices import CPU


@pytest.fixture(scope="module")
def trained_lm(tmp_path_factory):
    """A saved and reloaded LM of sentences whose last word depends on the word four positions earlier."""
    directory = tmp_path_factory.mktemp("lstm_lm")
    sentences = [list("axyzb"), list("cxyzd")] * 100
    torch.manual_seed(0)
    model = LstmLm.from_sentences(sentences, LstmLmOptions(width=32, dropout=0, batch_words=130), CPU)
    trainer = Trainer(model, TrainingOptions(epochs=30, learning_rate=0.03), CPU)
    paths = TrainerPaths(directory / "checkpoint", directory / "log")
    trainer.train([model.make_data_shard(sentences)], None, paths)
    model.save(directory)
    return LstmLm.load(directory, CPU)


def test_lstm_lm_learns_dependency_beyond_trigram_context(trained_lm):
    seen_log_prob, unseen_log_prob = trained_lm.compute_log_probs([list("axyzb"), list("axyzd")])
    assert seen_log_prob > unseen_log_prob + 2


def test_lstm_lm_batched_scores_equal_single_sentence_scores(trained_lm):
    sentences = [list("axyzb"), list("axyzd"), [], ["new"]]
    expected_log_probs = [trained_lm.compute_log_probs([sentence])[0] for sentence in sentences]
    assert trained_lm.compute_log_probs(sentences) == pytest.approx(expected_log_probs, abs=1e-3)
