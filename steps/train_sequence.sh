#!/usr/bin/env bash
# Trains the network INIT further, with any --criterion that --help lists.
# Usage: steps/train_sequence.sh [options] DATA LANG ALI INIT EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-sequence "$@"
