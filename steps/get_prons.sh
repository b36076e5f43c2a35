#!/usr/bin/env bash
# Estimates pronunciation and optional-silence probabilities from alignments.
# Usage: steps/get_prons.sh [options] DATA LANG ALI NEW_LANG
exec "$(dirname "$0")/../utils/hybrid.sh" get-prons "$@"
