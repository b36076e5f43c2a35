"""Deriving a command's arguments from the signature of its function.

Positional parameters become positional arguments, and keyword-only parameters become flags. A parameter whose
type is a dataclass contributes one flag for each field. `Annotated[type, "text"]` supplies the help text.
"""

import argparse
import dataclasses
import difflib
import inspect
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from hybrid.core.command_mode import format_flag
from hybrid.core.errors import HybridError
from hybrid.core.options import AUTO, format_option_value, get_option_choices, parse_option

# The difflib ratio of a four-letter name with one letter replaced, or with two letters transposed.
_MIN_SUGGESTION_SIMILARITY = 0.75
_PATH_SUFFIX_PATTERN = re.compile(r"_(directory|file|path)$")


class CommandParser(argparse.ArgumentParser):
    """An ArgumentParser that raises HybridError instead of printing its usage and exiting."""

    def error(self, message: str) -> NoReturn:
        """Raise HybridError with argparse's `message`."""
        raise HybridError(f"{message}. See '{self.prog} --help'.")

    @property
    def flags(self) -> list[str]:
        """The flags that this parser accepts."""
        return [flag for action in self._actions for flag in action.option_strings]


def format_suggestion(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return " Did you mean X?", where X is the item of `valid_names` most similar to `unknown_name`.

    The result is "" if their similarity ratio is below `_MIN_SUGGESTION_SIMILARITY`. Leading hyphens are
    ignored, because they would raise the ratio of every flag.
    """
    names_by_key = {name.lstrip("-"): name for name in valid_names}
    matches = difflib.get_close_matches(
        unknown_name.lstrip("-"), list(names_by_key), n=1, cutoff=_MIN_SUGGESTION_SIMILARITY
    )
    return f" Did you mean {names_by_key[matches[0]]}?" if matches else ""


def format_metavar(name: str) -> str:
    """Return the placeholder of the positional parameter `name` in usage messages.

    It is `name` in uppercase, without a trailing `_directory`, `_file` or `_path`. `output` becomes `OUT`.
    """
    stem = _PATH_SUFFIX_PATTERN.sub("", name)
    return "OUT" if stem == "output" else stem.upper()


def get_option_fields(function: Callable[..., None]) -> dict[str, dataclasses.Field]:
    """Return the fields of all dataclass parameters of `function`, by name."""
    return {
        field.name: field
        for parameter in inspect.signature(function).parameters.values()
        if dataclasses.is_dataclass(parameter.annotation)
        for field in dataclasses.fields(parameter.annotation)
    }


def parse_positive_int(text: str) -> int | None:
    """Parse the argument `text` as a positive integer, or as None if it is `auto`."""
    if text == AUTO:
        return None
    try:
        value = int(text)
    except ValueError:
        value = 0
    if value < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer or {AUTO}")
    return value


# Any other annotation is its own converter.
_CONVERTERS: dict[Any, Callable[[str], Any]] = {
    Path | None: Path,
    int | None: parse_positive_int,
    str | None: str,
}


def add_arguments(parser: argparse.ArgumentParser, function: Callable[..., None]) -> None:
    """Add the positional arguments and flags of the command `function` to `parser`."""
    for parameter in inspect.signature(function).parameters.values():
        if not dataclasses.is_dataclass(parameter.annotation):
            _add_parameter(parser, parameter)
    for name, field in get_option_fields(function).items():
        help_text = f"{field.metadata['help']} [{format_option_value(field.default)}]".replace("%", "%%")
        metavar = "|".join(get_option_choices(field)) or "X"
        parser.add_argument(format_flag(name), metavar=metavar, help=help_text)


def _add_parameter(parser: argparse.ArgumentParser, parameter: inspect.Parameter) -> None:
    """Add `parameter` to `parser` as a boolean flag, a flag with a value, or a positional argument."""
    value_type = parameter.annotation
    help_text = None
    if typing.get_origin(value_type) is typing.Annotated:
        value_type, help_text = typing.get_args(value_type)
    converter = _CONVERTERS.get(value_type, value_type)
    if value_type is bool:
        parser.add_argument(format_flag(parameter.name), action="store_true", help=help_text)
    elif value_type == Sequence[Path]:
        parser.add_argument(
            format_flag(parameter.name), type=Path, action="append", default=[], help=help_text
        )
    elif parameter.kind is parameter.KEYWORD_ONLY:
        parser.add_argument(
            format_flag(parameter.name), type=converter, default=parameter.default, help=help_text
        )
    else:
        parser.add_argument(
            parameter.name,
            type=converter,
            nargs=_get_nargs(parameter),
            default=parameter.default,
            metavar=format_metavar(parameter.name),
            help=help_text,
        )


def _get_nargs(parameter: inspect.Parameter) -> Any:
    """Return argparse's `nargs` for the positional `parameter`."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return argparse.ONE_OR_MORE
    return None if parameter.default is parameter.empty else argparse.OPTIONAL


def call_command(
    function: Callable[..., None], arguments: argparse.Namespace, config_options: Mapping[str, Any]
) -> None:
    """Call `function` with the parsed `arguments`. Flags override the values in `config_options`."""
    option_values = dict(config_options)
    for name, field in get_option_fields(function).items():
        text = getattr(arguments, name)
        if text is not None:
            option_values[name] = parse_option(field, text, format_flag(name))
    positional_arguments = []
    keyword_arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            keyword_arguments[name] = _make_options(typing.cast(type, parameter.annotation), option_values)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keyword_arguments[name] = getattr(arguments, name)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            positional_arguments.extend(getattr(arguments, name))
        else:
            positional_arguments.append(getattr(arguments, name))
    function(*positional_arguments, **keyword_arguments)


def _make_options(options_class: type, option_values: Mapping[str, Any]) -> Any:
    """Instantiate the dataclass `options_class` with those of `option_values` that are its fields."""
    field_names = {field.name for field in dataclasses.fields(options_class)}
    return options_class(**{name: value for name, value in option_values.items() if name in field_names})
