#!/usr/bin/env bash
# Trains any encoder end to end, with CTC over the tokens of LANG.
# Usage: steps/train_ctc.sh [options] DATA LANG EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-ctc "$@"
