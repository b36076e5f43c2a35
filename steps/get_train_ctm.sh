#!/usr/bin/env bash
# Writes alignments as CTM and as lhotse manifests.
# Usage: steps/get_train_ctm.sh [options] DATA ALI OUT
exec "$(dirname "$0")/../utils/hybrid.sh" get-train-ctm "$@"
