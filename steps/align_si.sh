#!/usr/bin/env bash
# Aligns DATA with a GMM.
# Usage: steps/align_si.sh [options] DATA LANG EXP ALI
exec "$(dirname "$0")/../utils/hybrid.sh" align-data "$@"
