import os
import subprocess
import sys


def test_kernel_runs_with_unwritable_cache_directory(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "import logging\n"
        "from hybrid.core.jit import jit_kernel\n"
        "logging.basicConfig()\n"
        "print(jit_kernel(lambda value: 2 * value)(21))\n"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "kernel.py")}  # a file, even for root
    result = subprocess.run(
        [sys.executable, "kernel.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout == "42\n"
    assert "Set XDG_CACHE_HOME" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["kernel.py"]  # no cache that misses edited imports
