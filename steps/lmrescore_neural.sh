#!/usr/bin/env bash
# Rescores n-best lists with an LSTM or a Hugging Face causal LM.
# Usage: steps/lmrescore_neural.sh [options] DECODE LM OUT
exec "$(dirname "$0")/../utils/hybrid.sh" rescore-neural "$@"
