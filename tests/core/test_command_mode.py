"""The differences between running as a command and running as a library."""

import sys

import pytest
import torch

from hybrid.core.command_mode import enter_command_mode, is_command_mode
from hybrid.core.errors import HybridError
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.progress import track_progress
from hybrid.execution.torch_device import TorchDevice, limit_torch_threads_for_decoding


def test_command_mode_lasts_until_all_overlapping_commands_exit():
    first_command = enter_command_mode()
    first_command.__enter__()
    with enter_command_mode():
        first_command.__exit__(None, None, None)
        assert is_command_mode()
    assert not is_command_mode()


def test_run_command_enters_command_mode_and_leaves_it_after_error(run_hybrid, monkeypatch):
    def check_configs():
        raise HybridError(f"command mode is {is_command_mode()}")

    monkeypatch.setattr("hybrid.cli.config.check_configs", check_configs)
    with pytest.raises(HybridError, match="command mode is True"):
        run_hybrid("config", "check")
    assert not is_command_mode()


def test_device_error_names_flag_only_in_command_mode():
    with pytest.raises(HybridError, match=r"^device is 'bad'"):
        TorchDevice.from_options(DeviceOptions("bad"))
    with enter_command_mode(), pytest.raises(HybridError, match=r"^--device is 'bad'"):
        TorchDevice.from_options(DeviceOptions("bad"))


def test_torch_threads_are_limited_only_in_command_mode(monkeypatch):
    requested_thread_counts = []
    monkeypatch.setattr(torch, "set_num_threads", requested_thread_counts.append)
    limit_torch_threads_for_decoding()
    assert requested_thread_counts == []
    with enter_command_mode():
        limit_torch_threads_for_decoding()
    assert requested_thread_counts == [1]


def test_progress_bar_is_shown_only_in_command_mode(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(track_progress([1, 2], "counting")) == [1, 2]
    assert capsys.readouterr().err == ""
    with enter_command_mode():
        assert list(track_progress([1, 2], "counting")) == [1, 2]
    assert "counting" in capsys.readouterr().err
