"""Formatting alignments as a Praat TextGrid, in the long text format."""

from collections.abc import Iterable, Iterator, Mapping

from hybrid.corpus.utterance import AlignmentItem


def format_textgrid(tiers: Mapping[str, Iterable[AlignmentItem]], end_s: float) -> str:
    """Return a TextGrid from 0 to `end_s` seconds, with one interval tier for each name in `tiers`."""
    time_range = ["xmin = 0", f"xmax = {end_s}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *time_range]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for tier_index, (name, items) in enumerate(tiers.items(), 1):
        intervals = list(_fill_gaps(items, end_s))
        tier_lines = [
            'class = "IntervalTier"',
            f"name = {_quote_text(name)}",
            *time_range,
            f"intervals: size = {len(intervals)}",
        ]
        for interval_index, (start_s, stop_s, text) in enumerate(intervals, 1):
            tier_lines += [
                f"intervals [{interval_index}]:",
                f"    xmin = {start_s}",
                f"    xmax = {stop_s}",
                f"    text = {_quote_text(text)}",
            ]
        lines += [f"    item [{tier_index}]:", *(f"        {line}" for line in tier_lines)]
    return "".join(f"{line}\n" for line in lines)


def _fill_gaps(items: Iterable[AlignmentItem], end_s: float) -> Iterator[tuple[float, float, str]]:
    """Yield (start_s, stop_s, text) for `items`, with empty intervals in the gaps, as Praat requires."""
    previous_stop_s = 0.0
    for item in items:
        if item.start_s > previous_stop_s:
            yield previous_stop_s, item.start_s, ""
        start_s = max(item.start_s, previous_stop_s)
        stop_s = round(item.start_s + item.duration_s, 4)
        if stop_s > start_s:
            yield start_s, stop_s, item.symbol
        previous_stop_s = stop_s
    if end_s > previous_stop_s:
        yield previous_stop_s, end_s, ""


def _quote_text(text: str) -> str:
    """Return `text` as a Praat string literal."""
    return '"' + text.replace('"', '""') + '"'
