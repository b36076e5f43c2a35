#!/usr/bin/env bash
# Trains a network with cross-entropy on the tied states of ALI.
# Usage: steps/train_dnn.sh [options] DATA LANG ALI EXP
exec "$(dirname "$0")/../utils/hybrid.sh" train-dnn "$@"
