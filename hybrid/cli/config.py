"""TOML config files, in which each section sets the options of the command of the same name."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hybrid.cli.argument_parser import format_suggestion, get_option_fields
from hybrid.cli.command_table import COMMANDS, PUBLIC_COMMANDS
from hybrid.core.errors import FileError
from hybrid.core.options import format_option_value, parse_option
from hybrid.core.text_io import read_text


def load_config_options(paths: Iterable[Path], command_name: str) -> dict[str, Any]:
    """Return the options that the config files `paths` set for `command_name`. Later files take precedence.

    Raises:
        HybridError: If a section name, a key or a value is invalid. The message names its file and line.
    """
    option_values = {}
    for path in paths:
        for key, value in _read_sections(path).get(command_name, {}).items():
            fields = get_option_fields(COMMANDS[command_name].function)
            name = key.replace("-", "_")
            line_number = _find_line_number(path, key)
            if name not in fields:
                hint = format_suggestion(name, fields) or f" See 'hybrid {command_name} --help'."
                raise FileError(path, line_number, f"{command_name} has no option '{key}'.{hint}")
            option_name = f"{path}:{line_number}: {key}"
            option_values[name] = parse_option(fields[name], format_option_value(value), option_name)
    return option_values


def check_configs(*files: Path) -> None:
    """Validate every section of the config `files`, and raise HybridError at the first error."""
    for command_name in COMMANDS:
        load_config_options(files, command_name)


def _read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Return the sections of the config file `path`, by command name. `_` in a section name means `-`."""
    try:
        sections = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        message = f"{error}. Write 'key = value' lines in '[command]' sections."
        raise FileError(path, None, message) from None
    for name, section in sections.items():
        if not isinstance(section, dict):
            message = f"'{name}' belongs in a section such as [train-dnn]."
            raise FileError(path, _find_line_number(path, name), message)
        if name.replace("_", "-") not in COMMANDS:
            hint = format_suggestion(name, PUBLIC_COMMANDS) or " See 'hybrid --help'."
            raise FileError(path, _find_line_number(path, name), f"there is no command '{name}'.{hint}")
    return {name.replace("_", "-"): section for name, section in sections.items()}


def _find_line_number(path: Path, name: str) -> int | None:
    """Return the number of the first line of `path` that defines the key or section `name`, or None."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line.partition("=")[0].strip('[]" \t') == name:
            return line_number
    return None
