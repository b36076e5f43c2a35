"""Kaldi's feature configuration files, such as `conf/mfcc.conf`."""

import re
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from hybrid.core.errors import FileError
from hybrid.core.options import parse_option
from hybrid.core.text_io import read_lines
from hybrid.features.fbank_mfcc import FbankOptions, MfccOptions

FeatureConfigFlag = Annotated[Path | None, "Kaldi's feature config file; what it omits has Kaldi's default"]

BOOLEAN_ALIASES = {"": "true", "t": "true", "1": "true", "f": "false", "0": "false"}

_FIELD_BY_FLAG = {"sample_frequency": "sample_rate", "num_mel_bins": "mel_bins", "num_ceps": "cepstra"}
# These flags don't affect the feature values. The VTLN cutoffs apply only to a warp other than 1.
_IGNORED_FLAGS = {
    "allow_downsample",
    "allow_upsample",
    "debug_mel",
    "max_feature_vectors",
    "min_duration",
    "print_args",
    "verbose",
    "vtln_high",
    "vtln_low",
}
_FIXED_VALUES = {"frame_shift": "10", "vtln_warp": "1", "subtract_mean": "false", "output_format": "kaldi"}


def read_config_flags(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each flag in the Kaldi config file `path`, without `#` comments."""
    for line_number, line in read_lines(path):
        if flag := line.partition("#")[0].strip():
            yield line_number, flag


def apply_feature_config[Options: FbankOptions](options: Options, config_file: Path | None) -> Options:
    """Return the options with which Kaldi computes features under `config_file`, or `options` if it is None.

    What the file omits has Kaldi's default, such as `--use-energy=true` for MFCCs. The fields of `options`
    that differ from their own defaults take precedence over the file.

    Raises:
        HybridError: The file has an unknown flag, or an invalid or unsupported value.
    """
    if config_file is None:
        return options
    option_fields = {field.name: field for field in fields(options)}
    values: dict[str, Any] = {
        "sample_rate": 16000,
        "mel_bins": 23,
        "pitch": False,
        "use_energy": isinstance(options, MfccOptions),
    }
    for line_number, flag in read_config_flags(config_file):
        flag_name, _, text = (part.strip() for part in flag.partition("="))
        name = flag_name.removeprefix("--").replace("-", "_").lower()
        name = _FIELD_BY_FLAG.get(name, name)
        if not flag_name.startswith("--") or name not in {*option_fields, *_FIXED_VALUES, *_IGNORED_FLAGS}:
            message = f"'{flag}' is not an option of this feature type. Write one --name=value on each line."
            raise FileError(config_file, line_number, message)
        if name == "subtract_mean" or (name in option_fields and option_fields[name].type is bool):
            text = BOOLEAN_ALIASES.get(text.lower(), text.lower())
        text = re.sub(r"(?<=\d)\.0*$", "", text)  # Kaldi's rate and frame shift are floats
        if name in _FIXED_VALUES and text != _FIXED_VALUES[name]:
            message = f"{flag_name} is {text}, but only {_FIXED_VALUES[name]} is supported."
            raise FileError(config_file, line_number, message)
        if name in option_fields:
            values[name] = parse_option(
                option_fields[name], text, f"{config_file}:{line_number}: {flag_name}"
            )
    overrides = {
        name: getattr(options, name)
        for name, field in option_fields.items()
        if getattr(options, name) != field.default
    }
    return replace(options, **(values | overrides))
