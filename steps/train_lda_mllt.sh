#!/usr/bin/env bash
# Trains tied triphones on LDA+MLLT features. A size may be auto.
# Usage: steps/train_lda_mllt.sh [options] LEAVES GAUSSIANS DATA LANG ALI EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-lda-mllt "$@"
