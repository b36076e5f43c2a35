"""The usage messages that are derived from function signatures."""

import pytest

from hybrid.cli.argument_parser import format_metavar


@pytest.mark.parametrize(
    ("parameter_name", "expected_metavar"),
    [
        ("data_directory", "DATA"),
        ("audio_file", "AUDIO"),
        ("text_path", "TEXT"),
        ("output_directory", "OUT"),
        ("output_file", "OUT"),
        ("output", "OUT"),
        ("utterance_id", "UTTERANCE_ID"),
        ("files", "FILES"),
    ],
)
def test_format_metavar_strips_path_suffix(parameter_name, expected_metavar):
    assert format_metavar(parameter_name) == expected_metavar


def test_command_usage_shows_short_metavars(run_hybrid, capsys):
    with pytest.raises(SystemExit):
        run_hybrid("decode", "--help")
    assert "MODEL DATA OUT" in " ".join(capsys.readouterr().out.split())
