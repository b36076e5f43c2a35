"""Training steps must be able to check that they are up to date without importing torch."""

import subprocess
import sys

from tests.conftest import ROOT

IMPORT_STEPS_PROGRAM = """
import importlib, pkgutil, sys

for package_name in ("align", "data", "export", "train"):
    package = importlib.import_module(f"hybrid.steps.{package_name}")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
        assert "torch" not in sys.modules, f"{module.name} imports torch"
"""


def test_step_modules_do_not_import_torch():
    process = subprocess.run(
        [sys.executable, "-c", IMPORT_STEPS_PROGRAM], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
