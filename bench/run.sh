#!/usr/bin/env bash
# Times hybrid and Kaldi on the same inputs, sequentially, and prints the ratios.
# Usage: KALDI_BIN=DIR KALDI_ROOT=DIR bench/run.sh WORK [TASK ...]; see --help.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONPATH=$root exec "$root/utils/python.sh" -m bench.compare "$@"
