"""A table of one system's error rates by noise type, SNR and reverberation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RobustnessTable:
    """Arranges the `cells` of grid.json with one row per noise type and one column per SNR.

    Each cell has the keys `reverberant`, `noise`, `snr_db`, `errors` and `words`. The cell without noise
    must precede the other cells with the same `reverberant` value.
    """

    cells: Sequence[Mapping[str, Any]]

    @property
    def word_count(self) -> int:
        """The number of reference words, which is the same in every cell."""
        return self.cells[0]["words"]

    @property
    def columns(self) -> list[str]:
        """The column headings: the noise-free condition, then each SNR."""
        snr_headings = dict.fromkeys(f"{cell['snr_db']:g} dB" for cell in self.cells if cell["noise"])
        return ["no noise", *snr_headings]

    @property
    def rows(self) -> dict[str, list[float]]:
        """The error rates in percent, by row heading."""
        rows: dict[str, list[float]] = {}
        noise_free_rates: dict[bool, float] = {}
        for cell in self.cells:
            error_rate = 100 * cell["errors"] / cell["words"]
            is_reverberant = cell["reverberant"]
            if cell["noise"]:
                heading = f"{cell['noise']}, reverberant" if is_reverberant else cell["noise"]
                rows.setdefault(heading, [noise_free_rates[is_reverberant]]).append(error_rate)
            else:
                noise_free_rates[is_reverberant] = error_rate
        return rows

    def format_lines(self) -> Iterator[str]:
        """Yield the table as lines of fixed-width text."""
        title = f"% errors, of {self.word_count}"
        yield f"{title:22}" + "".join(f"{heading:>10}" for heading in self.columns)
        for heading, error_rates in self.rows.items():
            yield f"{heading:22}" + "".join(f"{error_rate:10.2f}" for error_rate in error_rates)
