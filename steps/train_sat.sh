#!/usr/bin/env bash
# Trains tied triphones on fMLLR features. A size may be auto.
# Usage: steps/train_sat.sh [options] LEAVES GAUSSIANS DATA LANG ALI EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-sat "$@"
