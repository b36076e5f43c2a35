"""The results table that a recipe prints to the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

CONTAMINATION_LABELS = {
    "in_train": "the set shares audio with the training data",
    "in_dev": "the set shares audio with dev, on which the weights were tuned",
    "in_lm": "the LM was trained on the set's transcripts",
}

_TEXT_COLUMNS = ("system", "LM", "set", "adapted")
_NUMERIC_COLUMNS = ("WER %", "errors/words", "CER %", "SER %", "RTF")


def print_results(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print `rows`, the entries of results.json, as a table on stdout."""
    table = Table(*_TEXT_COLUMNS, box=box.SIMPLE_HEAD)
    for heading in _NUMERIC_COLUMNS:
        table.add_column(heading, justify="right")
    for row in rows:
        cells = (
            f"{row['system']} (pretrained)" if row["pretrained"] else row["system"],
            row["lm"],
            " ".join([row["set"], *(f"({label})" for label in row["contamination"])]),
            "yes" if row["adapted"] else "no",
            f"{row['wer']:.2f}",
            f"{row['errors']}/{row['words']}",
            f"{row['cer']:.2f}",
            f"{row['ser']:.2f}",
            f"{row['rtf']:.4f}",
        )
        table.add_row(*map(Text, cells))  # `Text` prevents rich from parsing a name as markup
    Console(width=200).print(table)
    for label, meaning in CONTAMINATION_LABELS.items():
        if any(label in row["contamination"] for row in rows):
            print(f"({label}) The error rate is biased downward: {meaning}.")
