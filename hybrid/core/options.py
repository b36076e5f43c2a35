"""Options as fields of frozen dataclasses. One field defines the flag, the config key and the help text."""

import dataclasses
import math
import typing
from typing import Any

from hybrid.core.errors import HybridError

AUTO = "auto"


def define_option(
    default: Any, help_text: str, *, minimum: float | None = None, less_than: float | None = None
) -> Any:
    """Return the dataclass field of an option.

    Args:
        default: The default value. None is written `auto`, and is resolved from the data or the model.
        help_text: The description in `--help`.
        minimum: The inclusive lower bound of a numeric option.
        less_than: The exclusive upper bound of a numeric option.
    """
    metadata = {"help": help_text, "minimum": minimum, "less_than": less_than}
    return dataclasses.field(default=default, metadata=metadata)


def format_option_value(value: object) -> str:
    """Return `value` in command-line syntax: `true` or `false` for a bool, and `auto` for None."""
    if isinstance(value, bool):
        return str(value).lower()
    return AUTO if value is None else str(value)


def get_option_choices(field: dataclasses.Field) -> dict[str, Any]:
    """Return the values of a Literal or bool `field`, keyed by their text. Other types give an empty dict."""
    if typing.get_origin(field.type) is typing.Literal:
        return {format_option_value(value): value for value in typing.get_args(field.type)}
    if field.type is bool:
        return {"true": True, "false": False}
    if field.type == bool | None:
        return {"true": True, "false": False, AUTO: None}
    return {}


def parse_option(field: dataclasses.Field, text: str, option_name: str) -> Any:
    """Convert `text` to the type of `field`, and check it against the field's choices or bounds.

    Raises:
        HybridError: If `text` is invalid. The message starts with `option_name`, the flag or config key.
    """
    if choices := get_option_choices(field):
        if text not in choices:
            raise HybridError(f"{option_name} is '{text}'. Use one of: {', '.join(choices)}.")
        return choices[text]
    union_members = typing.get_args(field.type)  # (T, NoneType) for the type `T | None`
    value_type = union_members[0] if union_members else field.type
    accepts_auto = len(union_members) > 1
    if accepts_auto and text == AUTO:
        return None
    if value_type is str:
        return text
    return _parse_number(field, typing.cast(type, value_type), text, option_name, accepts_auto)


def _parse_number(
    field: dataclasses.Field, number_type: type, text: str, option_name: str, accepts_auto: bool
) -> float:
    """Convert `text` to a finite `number_type` within the bounds of `field`, or raise HybridError."""
    minimum = field.metadata["minimum"]
    less_than = field.metadata["less_than"]
    try:
        value = number_type(text)
    except ValueError:
        value = math.nan
    is_in_range = (minimum is None or value >= minimum) and (less_than is None or value < less_than)
    if math.isfinite(value) and is_in_range:
        return value
    expected = "an integer" if number_type is int else "a number"
    if minimum is not None:
        expected += f" of at least {minimum}"
    if less_than is not None:
        expected += f" and below {less_than}"
    if accepts_auto:
        expected += f", or {AUTO}"
    raise HybridError(f"{option_name} is '{text}'. Use {expected}.")


def validate_options[Options](options: Options) -> Options:
    """Return a copy of the dataclass `options`, with each field converted and checked as its flag would be.

    Options that come from Python or JSON have not been through the command-line parser.
    """
    values = {
        field.name: parse_option(field, format_option_value(getattr(options, field.name)), field.name)
        for field in dataclasses.fields(typing.cast(Any, options))
    }
    return type(options)(**values)


def apply_overrides(defaults: Any, options: Any) -> Any:
    """Return the named tuple `defaults`, updated with each field of `options` that is not None (`auto`)."""
    return defaults._replace(**{name: value for name, value in vars(options).items() if value is not None})
