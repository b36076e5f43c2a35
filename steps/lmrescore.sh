#!/usr/bin/env bash
# Rescores lattices with another n-gram model.
# Usage: steps/lmrescore.sh [options] DECODE COMPILED_LM OUT
exec "$(dirname "$0")/../utils/hybrid.sh" rescore "$@"
