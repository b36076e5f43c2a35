#!/usr/bin/env bash
# Trains tied triphones on deltas. A size may be auto.
# Usage: steps/train_deltas.sh [options] LEAVES GAUSSIANS DATA LANG ALI EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-deltas "$@"
