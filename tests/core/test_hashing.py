"""Hashing of source code."""

from hybrid.core.hashing import hash_source_closure


def test_hash_source_closure_follows_local_submodule_and_lazy_imports(tmp_path, monkeypatch):
    hashes = []
    for version in ("1", "2"):
        package_directory = tmp_path / version / "hybrid"
        (package_directory / "middle").mkdir(parents=True)
        (package_directory / "top.py").write_text("def f():\n    from hybrid.middle import g\n")
        (package_directory / "middle/__init__.py").write_text("from hybrid import (\n    table,\n)\n")
        (package_directory / "table.py").write_text('ROWS = {"name": "hybrid.bottom:LIMIT"}\n')
        (package_directory / "bottom.py").write_text(f"LIMIT = {version}\n")
        monkeypatch.setattr("hybrid.core.hashing._ROOT", package_directory.parent)
        hashes.append(hash_source_closure(str(package_directory / "top.py")))
    assert hashes[0] != hashes[1]
