#!/usr/bin/env bash
# Aligns DATA with a SAT model, in two passes.
# Usage: steps/align_fmllr.sh [options] DATA LANG EXP ALI
exec "$(dirname "$0")/../utils/hybrid.sh" align-data "$@"
