#!/usr/bin/env bash
# Makes an environment with k2 in DIR, and prints the interpreter to give to --k2-python.
# PyPI's last k2 needs Python 3.9 and torch 1.12.1, so it can't share hybrid's own environment.
set -euo pipefail
exit_with_error() { echo "error: $*" >&2; exit 1; }

[[ $# -eq 1 && -n $1 && $1 != -* ]] || { echo "usage: $0 DIR" >&2; exit 2; }
[[ $(uname -sm) == "Linux x86_64" ]] ||
  exit_with_error "this k2 is for Linux on x86-64. Install one of k2's own wheels, and name its Python in --k2-python."
mkdir -p "$1"
directory=$(cd "$1" && pwd)
env=$directory/env
log=$directory/install.log
# The version matters: without one, pip picks k2 0.3.0.
packages=("k2==1.23.2" "numpy<2")

create_env() {
  rm -rf "$env"
  # Run it rather than look for it: pyenv has a python3.9 on the path even when that is switched off.
  if python3.9 -c 'import ensurepip' 2>/dev/null; then
    python3.9 -m venv "$env"
  elif conda=$(command -v micromamba || command -v conda); then
    "$conda" create --yes --prefix "$env" --override-channels --channel conda-forge python=3.9 pip
  else
    echo "k2 needs Python 3.9. Put python3.9 (with its venv module), micromamba or conda on the path."
    return 1
  fi
}

# The wheel needs libpython, which a static Python such as conda's has not loaded, and looks in its own directory.
link_libpython() {
  local library
  library=$("$env/bin/python" -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')/libpython3.9.so.1.0
  [[ ! -f $library ]] || ln -sf "$library" "$env/lib/python3.9/site-packages/k2/lib/"
}

if [[ ! -f $env/installed || $(<"$env/installed") != "${packages[*]}" || ! -x $env/bin/python ]]; then
  [[ ! -e $env || -f $log ]] || exit_with_error "this script did not make $env. Move it, or give another directory."
  echo "Installing k2 into $env. This downloads about 900 MB, once." >&2
  {
    { "$env/bin/python" -m pip --version 2>/dev/null || create_env; } &&
      "$env/bin/python" -m pip install --no-cache-dir --no-compile "${packages[@]}" &&
      link_libpython &&
      "$env/bin/python" -c 'import k2'
  } >"$log" 2>&1 || { tail "$log" >&2; exit_with_error "the installation failed. See $log."; }
  echo "${packages[*]}" >"$env/installed"
fi
echo "$env/bin/python"
