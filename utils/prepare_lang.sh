#!/usr/bin/env bash
# Writes a lang directory from --lexicon, or else from a grapheme lexicon of DATA's words.
# Usage: utils/prepare_lang.sh [options] DATA LANG
exec "$(dirname "$0")/hybrid.sh" prepare-lang "$@"
