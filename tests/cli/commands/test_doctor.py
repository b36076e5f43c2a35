"""Tests of `hybrid doctor`."""

import sys

LABEL_WIDTH = 15


def test_doctor_reports_installed_and_missing_extras(run_hybrid, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    run_hybrid("doctor")
    report = {line[:LABEL_WIDTH].strip(): line[LABEL_WIDTH:] for line in capsys.readouterr().out.splitlines()}
    assert "torch 2." in report["packages"]
    assert "bf16" in report["cpu"]
    assert report["extra cluster"].startswith("works")
    assert "pip install 'hybrid[onnx]'" in report["extra onnx"]
