#!/usr/bin/env bash
# Ranks utterances by the log-likelihood gap between the aligned pdfs and the best pdfs.
# Usage: steps/find_bad_utts.sh [options] DATA ALI OUT
exec "$(dirname "$0")/../utils/hybrid.sh" find-bad-utts "$@"
