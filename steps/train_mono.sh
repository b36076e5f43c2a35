#!/usr/bin/env bash
# Trains monophones from a flat start.
# Usage: steps/train_mono.sh [options] DATA LANG EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-mono "$@"
