#!/usr/bin/env bash
# Estimates OUT/lm.arpa.gz from DATA's text.
# Usage: steps/train_lm.sh [options] DATA LANG OUT
exec "$(dirname "$0")/../utils/hybrid.sh" train-lm "$@"
