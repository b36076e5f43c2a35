#!/usr/bin/env bash
# Runs the Python that has hybrid. In a checkout that is .venv, which is made or updated here when needed.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [[ -f $root/utils/python.path ]]; then # written by `hybrid init`
  python=$(<"$root/utils/python.path")
  [[ -x $python ]] || { echo "error: $python is gone. Run 'hybrid init $root' again." >&2; exit 1; }
  exec "$python" -P "$@"
fi

venv=$root/.venv
expected_state=$(echo "$root" && cat "$root"/{.python-version,pyproject.toml,utils/constraints.txt})
if [[ ! -f $venv/installed || $(<"$venv/installed") != "$expected_state" ]]; then
  read -r version <"$root/.python-version" # the latest for which onnxruntime and kaldialign have builds
  python=${PYTHON:-python$version}
  "$python" -c "import sys; sys.exit(sys.version_info[:2] != (${version/./, }))" 2>/dev/null ||
    { echo "error: hybrid needs Python $version. Put python$version on the path, or name it in \$PYTHON." >&2; exit 1; }
  echo "Installing hybrid into $venv. This takes a few minutes, once." >&2
  [[ -d $venv/lib/python$version ]] || "$python" -m venv --clear --without-pip "$venv" # made by another Python
  "$python" -m venv "$venv"
  "$venv/bin/python" -m pip install -c "$root/utils/constraints.txt" -e "${root}[test]" >"$venv/install.log" 2>&1 ||
    { tail "$venv/install.log" >&2; echo "error: the installation failed. See $venv/install.log." >&2; exit 1; }
  echo "$expected_state" >"$venv/installed"
fi
exec "$venv/bin/python" -P "$@"
