#!/usr/bin/env bash
# Trains an attention encoder-decoder over the tokens of LANG.
# Usage: steps/train_attention.sh [options] DATA LANG EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-attention "$@"
