#!/usr/bin/env bash
# Stores a pretrained encoder's output in DATA/pretrained.
# Usage: steps/make_pretrained.sh [options] DATA
exec "$(dirname "$0")/../utils/hybrid.sh" make-pretrained "$@"
