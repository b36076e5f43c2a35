"""The command that this process is running, and the paths that its steps have read and written."""

import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hybrid.core.text_io import read_text


@dataclass
class CommandRecord:
    """One invocation of a command.

    Attributes:
        name: The command's name, such as "train-dnn". It is empty outside a command.
        arguments: Its command line after the name.
        config_paths: Its `--config` files.
        input_paths: The inputs of the steps that it has run or checked.
        step_names: The name of each of those steps, by output directory.
        has_undeclared_inputs: Whether it reads files that are neither its arguments nor in `input_paths`.
    """

    name: str = ""
    arguments: list[str] = field(default_factory=list)
    config_paths: list[Path] = field(default_factory=list)
    input_paths: list[Path] = field(default_factory=list)
    step_names: dict[Path, str] = field(default_factory=dict)
    has_undeclared_inputs: bool = False


_active_records: list[CommandRecord] = []


@contextmanager
def record_command(record: CommandRecord) -> Iterator[None]:
    """Make `record` the result of `get_command_record` during the block."""
    _active_records.append(record)
    try:
        yield
    finally:
        _active_records.pop()


def get_command_record() -> CommandRecord:
    """Return the record of the running command, or an empty record outside a command."""
    return _active_records[-1] if _active_records else CommandRecord()


def read_config_section(config_paths: Iterable[Path], command_name: str) -> dict[str, Any]:
    """Return the unvalidated values that the TOML files `config_paths` set for `command_name`."""
    values: dict[str, Any] = {}
    for path in config_paths:
        for section_name, section in tomllib.loads(read_text(path)).items():
            if section_name.replace("_", "-") == command_name:
                values |= {key.replace("-", "_"): value for key, value in section.items()}
    return values
