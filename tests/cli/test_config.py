"""TOML config files."""

import pytest

from hybrid.cli.config import load_config_options
from hybrid.core.errors import HybridError


def test_load_config_options_gives_later_files_precedence(tmp_path):
    (tmp_path / "a").write_text("[decode]\nbeam = 9\nmax-active = 5\n")
    (tmp_path / "b").write_text('[decode]\nbeam = "auto"\n[train_dnn]\nwidth = 3\n')
    assert load_config_options([tmp_path / "a", tmp_path / "b"], "decode") == {"beam": None, "max_active": 5}


@pytest.mark.parametrize(
    ("config_text", "expected_message"),
    [
        ("[train-dnn]\n\nwidht = 3\n", ":3: .*Did you mean width"),
        ("[decode]\nphrases = 3\n", r":2: decode has no option 'phrases'\. See"),
        ("[train-dn]\n", ":1: .*Did you mean train-dnn"),
        ("[train-dnn]\nwidth = 2.5\n", ":2: width is '2.5'"),
        ("width = 3\n", ":1: .*belongs in a section"),
        ("[decode]\nbeam 3\n", "line 2"),
    ],
)
def test_config_check_error_names_line_number(run_hybrid, tmp_path, config_text, expected_message):
    (tmp_path / "config.toml").write_text(config_text)
    with pytest.raises(HybridError, match=expected_message):
        run_hybrid("config", "check", tmp_path / "config.toml")
