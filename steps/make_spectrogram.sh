#!/usr/bin/env bash
# Stores log spectra in DATA/spectrogram.
# Usage: steps/make_spectrogram.sh [options] DATA
exec "$(dirname "$0")/../utils/hybrid.sh" make-spectrogram "$@"
