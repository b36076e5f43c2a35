#!/usr/bin/env bash
# Stores Fbank features in DATA/fbank.
# Usage: steps/make_fbank.sh [options] DATA
exec "$(dirname "$0")/../utils/hybrid.sh" make-fbank "$@"
