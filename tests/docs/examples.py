"""Extract and run the examples of a manual page.

`python tests/docs/examples.py PAGE DIRECTORY` runs the page's shell examples in DIRECTORY, and fails unless
each prints the text block that follows it.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    language: str
    code: str


def read_code_blocks(page):
    """Return the fenced blocks of `page`, except those after a `<!-- not run -->` line."""
    matches = _BLOCK.findall(page.read_text())
    return [CodeBlock(language, code) for skip_marker, language, code in matches if not skip_marker]


def matches_expected_output(actual, expected):
    """Return whether `actual` contains `expected`, in which numbers and `...` lines are wildcards."""
    actual, expected = (" ".join(re.sub(r"\d+(\.\d+)?", "0", text).split()) for text in (actual, expected))
    pattern = ".*".join(re.escape(part.strip()) for part in expected.split("..."))
    return re.search(pattern, actual) is not None


def run_shell_examples(page, directory):
    blocks = read_code_blocks(page)
    for command, expected in zip(blocks[::2], blocks[1::2], strict=True):
        actual = subprocess.check_output(["bash", "-ec", command.code], cwd=directory, text=True)
        print(actual)
        if not matches_expected_output(actual, expected.code):
            sys.exit(f"{page}: expected the output of\n{command.code}to match\n{expected.code}")


if __name__ == "__main__":
    run_shell_examples(*map(Path, sys.argv[1:]))
