"""The checks and queries behind egs/run.sh."""

import pytest

from hybrid import HybridError
from tests.stored.make_format_1 import FIXTURE_DIRECTORY

GMM = FIXTURE_DIRECTORY / "exp/tri3"
NETWORK = FIXTURE_DIRECTORY / "exp/dnn_lfmmi"


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--tag", "a/b", "Use letters"),
        ("--tag", "wide_lfmmi", "reserves the suffix 'lfmmi'"),
        ("--tag", "ali", "reserves the suffix 'ali'"),
        ("--criteria", "lfmmi smbrr", "Use any of: lfmmi ctc"),
        ("--criteria", " ", "Use any of"),
        ("--test-sets", "clean dev", "'dev' is in use"),
        ("--test-sets", "lang_char_test", "'lang_char_test' is in use"),
        ("--test-sets", "clean other clean", "'clean' is in use"),
        ("--transfer", GMM, r"has no network\.safetensors"),
    ],
)
def test_check_options_rejects_invalid_value(run_hybrid, flag, value, message):
    run_hybrid("recipe", "check-options", "--tag", "wide", "--test-sets", "test other", "--transfer", NETWORK)
    with pytest.raises(HybridError, match=message):
        run_hybrid("recipe", "check-options", flag, value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([NETWORK, "--encoder", "lstm"], "has no lstm encoder"),
        ([NETWORK, "--pretrained"], "reads no pretrained encoder"),
        ([NETWORK, "--transferred"], "wasn't transferred"),
        ([GMM], "there is no network"),
    ],
)
def test_check_network_rejects_other_training_options(run_hybrid, arguments, message):
    run_hybrid("recipe", "check-network", NETWORK, "--encoder", "tdnnf")
    with pytest.raises(HybridError, match=message):
        run_hybrid("recipe", "check-network", *arguments)


@pytest.mark.parametrize(
    ("model", "expected"), [(NETWORK, NETWORK), (FIXTURE_DIRECTORY / "exp/tri3_ali_test", GMM)]
)
def test_select_graph_reuses_gmm_graph_for_equal_transition_model(run_hybrid, capsys, model, expected):
    run_hybrid("recipe", "select-graph", model, GMM)
    assert capsys.readouterr().out == f"{expected}\n"
