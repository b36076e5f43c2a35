#!/usr/bin/env bash
# Rescores the n best paths of any system's lattices with an attention model.
# Usage: steps/rescore_attention.sh [options] DECODED MODEL OUT
exec "$(dirname "$0")/../utils/hybrid.sh" rescore-attention "$@"
