"""Fail if the system with the fewest dev errors has a test WER above a threshold.

Usage: check_max_wer.py WORK_DIRECTORY MAX_WER_PERCENT
"""

import json
import sys
from pathlib import Path


def check_test_wer(work_directory: Path, max_wer: float) -> bool:
    """Print the test WER of the best system on dev, and return whether it is at most `max_wer` percent."""
    rows = json.loads((work_directory / "results.json").read_text())
    dev_rows = [row for row in rows if row["set"] == "dev"]
    best_dev_row = min(dev_rows, key=lambda row: (row["errors"], row["adapted"], row["cer"]))
    test_key = (best_dev_row["system"], best_dev_row["lm"], "test")
    (test_row,) = (row for row in rows if (row["system"], row["lm"], row["set"]) == test_key)
    print(f"{test_row['system']}: test WER {test_row['wer']}, maximum {max_wer:g}")
    return test_row["wer"] <= max_wer


if __name__ == "__main__":
    sys.exit(0 if check_test_wer(Path(sys.argv[1]), float(sys.argv[2])) else 1)
