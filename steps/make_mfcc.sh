#!/usr/bin/env bash
# Stores MFCCs in DATA/mfcc.
# Usage: steps/make_mfcc.sh [options] DATA
exec "$(dirname "$0")/../utils/hybrid.sh" make-mfcc "$@"
