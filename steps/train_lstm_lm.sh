#!/usr/bin/env bash
# Trains an LSTM language model on a text file or a data directory.
# Usage: steps/train_lstm_lm.sh [options] TEXT OUT
exec "$(dirname "$0")/../utils/hybrid.sh" train-lstm-lm "$@"
