#!/usr/bin/env bash
# Runs the tests, with bounds checks in the kernels. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
NUMBA_BOUNDSCHECK=${NUMBA_BOUNDSCHECK:-1} exec utils/python.sh -m pytest "$@"
