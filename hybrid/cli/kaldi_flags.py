"""Translating Kaldi's flag syntax, for the commands that replace Kaldi's programs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hybrid.core.text_io import read_lines

# These flags tune or log Kaldi's implementation, and have no equivalent here.
_IGNORED_FLAGS = {
    "beam-delta",
    "delta",
    "hash-ratio",
    "memory-pool-links-block-size",
    "memory-pool-tokens-block-size",
    "minimize",
    "phone-determinize",
    "print-args",
    "prune-interval",
    "verbose",
    "word-determinize",
}
_BOOLEAN_FLAGS = {"allow-partial", "determinize-lattice"}
_BOOLEAN_ALIASES = {"": "true", "t": "true", "1": "true", "f": "false", "0": "false"}
_RENAMED_FLAGS = {"num-threads": "nj"}


def translate_kaldi_flags(arguments: Sequence[str]) -> list[str]:
    """Convert the Kaldi command line `arguments` to this package's syntax.

    As in Kaldi, the default is one thread, and explicit flags override those in `--config` files.
    """
    config_flags: list[str] = []
    for argument in arguments:
        if argument.startswith("--config="):
            config_flags += _read_kaldi_config(Path(argument.removeprefix("--config=")))
    return ["--nj=1", *_normalize_flags([*config_flags, *arguments])]


def _read_kaldi_config(path: Path) -> Iterator[str]:
    """Yield the flags of the Kaldi config file `path`, which has one on each line and `#` comments."""
    for _, line in read_lines(path):
        if flag := line.partition("#")[0].strip():
            yield flag


def _normalize_flags(arguments: Sequence[str]) -> Iterator[str]:
    """Yield `arguments` with canonical flag names and boolean values, without `--config` or ignored flags."""
    for argument in arguments:
        if not argument.startswith("--"):
            yield argument
            continue
        name, equals_sign, value = argument.removeprefix("--").partition("=")
        name = name.replace("_", "-").lower()
        if name in _BOOLEAN_FLAGS:
            yield f"--{name}={_BOOLEAN_ALIASES.get(value.lower(), value.lower())}"
        elif name not in _IGNORED_FLAGS and name != "config":
            yield f"--{_RENAMED_FLAGS.get(name, name)}{equals_sign}{value}"
