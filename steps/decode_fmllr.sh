#!/usr/bin/env bash
# Decodes with a SAT model, which includes its speaker-independent first pass.
# Usage: steps/decode_fmllr.sh [options] GRAPH DATA OUT
exec "$(dirname "$0")/decode.sh" "$@"
