"""The entry point of `hybrid`: select the command, parse its arguments, run it, and report any error."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from hybrid.cli.argument_parser import (
    CommandParser,
    add_arguments,
    call_command,
    format_suggestion,
    parse_positive_int,
)
from hybrid.cli.command_table import COMMAND_GROUPS, COMMANDS, PUBLIC_COMMANDS
from hybrid.cli.config import load_config_options
from hybrid.cli.kaldi_flags import translate_kaldi_flags
from hybrid.cli.quick_check_writer import save_quick_check
from hybrid.core.command_mode import enter_command_mode
from hybrid.core.errors import HybridError
from hybrid.execution.command_record import CommandRecord, record_command
from hybrid.execution.parallel_map import LOCAL_CMD, set_job_count

_SIGINT_EXIT_STATUS = 130


def run_command(arguments: Sequence[str]) -> None:
    """Run the command line `arguments`, without the program name, in this process. Errors propagate."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_format_help())
        return
    if arguments[0] == "--version":
        import importlib.metadata  # slow to import, and only this flag needs it

        print("hybrid", importlib.metadata.version("hybrid"))
        return
    name, command_arguments = _split_command_name(arguments)
    command = COMMANDS[name]
    if command.has_kaldi_flags:
        command_arguments = translate_kaldi_flags(command_arguments)
    _parse_and_call(f"hybrid {name}", command.summary, command.function, command_arguments)


def _format_help() -> str:
    """Return the text of `hybrid --help`, which lists the public commands under their headings."""
    lines = [
        "usage: hybrid COMMAND [ARGUMENT ...]",
        "       hybrid COMMAND --help",
        "       hybrid --version",
    ]
    name_width = max(map(len, PUBLIC_COMMANDS))
    for heading, commands in COMMAND_GROUPS.items():
        lines += ["", f"{heading}:"]
        lines += [f"  {name:{name_width}}  {command.summary}" for name, command in commands.items()]
    return "\n".join(lines)


def _split_command_name(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Split `arguments` into a command's name, of one or two words, and that command's arguments."""
    for word_count in (2, 1):
        name = " ".join(arguments[:word_count])
        if name in COMMANDS:
            return name, arguments[word_count:]
    prefix = f"{arguments[0]} "
    subcommands = [name.removeprefix(prefix) for name in PUBLIC_COMMANDS if name.startswith(prefix)]
    if subcommands:
        message = f"'hybrid {arguments[0]}' needs one of these subcommands: {', '.join(subcommands)}."
        suggestion = format_suggestion(arguments[1], subcommands) if len(arguments) > 1 else ""
        raise HybridError(message + suggestion)
    suggestion = format_suggestion(arguments[0], PUBLIC_COMMANDS)
    raise HybridError(f"there is no command '{arguments[0]}'.{suggestion} See 'hybrid --help'.")


@enter_command_mode()
def _parse_and_call(
    program: str, summary: str, function: Callable[..., None], arguments: Sequence[str]
) -> None:
    """Parse `arguments` by the signature of `function` and the flags of every command, then call it."""
    parser = CommandParser(program, description=summary, allow_abbrev=False)
    add_arguments(parser, function)
    parser.add_argument(
        "--nj",
        type=parse_positive_int,
        metavar="N",
        help="number of threads or cluster jobs [one for each core]",
    )
    parser.add_argument(
        "--cmd",
        default=LOCAL_CMD,
        metavar="C",
        help="where jobs run: local, slurm, sge, pbs or dask://HOST:PORT",
    )
    parser.add_argument(
        "--config", type=Path, action="append", default=[], metavar="F", help="TOML config file; repeatable"
    )
    parsed_arguments, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments:
        unknown_argument = unknown_arguments[0]
        is_flag = unknown_argument.startswith("-")
        suggestion = format_suggestion(unknown_argument.partition("=")[0], parser.flags) if is_flag else ""
        raise HybridError(
            f"'{program}' does not accept {unknown_argument}.{suggestion} See '{program} --help'."
        )
    set_job_count(parsed_arguments.nj, parsed_arguments.cmd)
    record = CommandRecord(program.removeprefix("hybrid "), list(arguments), parsed_arguments.config)
    config_options = load_config_options(record.config_paths, record.name)
    with record_command(record), save_quick_check(record):
        call_command(function, parsed_arguments, config_options)


def _configure_process() -> None:
    """Set the threading, memory and garbage collection parameters. NumPy and torch read some on import."""
    # The parallel maps already use every core. BLAS threads would oversubscribe the cores, and make
    # floating-point sums depend on the thread count.
    for variable in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"
    # By default torch's OpenMP threads spin for milliseconds, which slows training tenfold on a busy host.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Each batch maps new memory for its large tensors. Without huge pages, the page faults take a third of
    # the time of cross-entropy training.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # With the default threshold, collections during imports and at exit take a tenth of a short command.
    gc.set_threshold(20_000)


def _configure_logging() -> None:
    """Send the package's warnings to standard error, one line each."""
    logging.raiseExceptions = False  # report a full disk once, and not for each log record
    console_handler = logging.StreamHandler()
    console_handler.setLevel(logging.WARNING)
    console_handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("hybrid")
    logger.addHandler(console_handler)
    logger.propagate = False


def _run_with_error_handling(run_program: Callable[[], None]) -> None:
    """Configure the process and call `run_program`. A user's error exits with one line and no traceback."""
    _configure_process()
    _configure_logging()
    try:
        run_program()
        # Freezing skips the collection at exit. triton, which torch's optimizers import, would report the
        # uncollected objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
    except HybridError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # the reader, such as `head`, has exited; keep the final flush from failing too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory. Lower --nj, split long utterances, or prune the LM.")
    except KeyboardInterrupt:
        sys.exit(_SIGINT_EXIT_STATUS)


def main() -> None:
    """Run the command in `sys.argv`. This is the `hybrid` console script."""
    _run_with_error_handling(lambda: run_command(sys.argv[1:]))


def run_script(function: Callable[..., None]) -> None:
    """Run `function` as a command on `sys.argv`, as the scripts in local/ do.

    Its signature defines the arguments, and its module's docstring is the description in `--help`.
    """
    summary = sys.modules[function.__module__].__doc__ or ""
    _run_with_error_handling(lambda: _parse_and_call(sys.argv[0], summary, function, sys.argv[1:]))
