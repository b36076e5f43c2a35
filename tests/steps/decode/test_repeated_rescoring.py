import shutil

import pytest

from hybrid import HybridError
from tests.stored.make_format_1 import FIXTURE_DIRECTORY


def test_neural_costs_are_never_applied_twice(run_hybrid, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy"))
    run_hybrid("rescore-neural", "exp/tri3/decode_test", "exp/lstm", "neural")
    for command, lm in (("rescore-neural", "exp/lstm"), ("rescore", "data/lm_big")):
        with pytest.raises(HybridError, match="already rescored with a neural model"):
            run_hybrid(command, "neural", lm, f"{command}_again")
    run_hybrid("rescore-attention", "neural", "exp/attention", "attention")
    with pytest.raises(HybridError, match="already have an attention model's costs"):
        run_hybrid("rescore-attention", "attention", "exp/attention", "attention_again")
