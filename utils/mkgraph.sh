#!/usr/bin/env bash
# Compiles HCLG.
# Usage: utils/mkgraph.sh [options] LANG_TEST EXP GRAPH
exec "$(dirname "$0")/hybrid.sh" mkgraph "$@"
