#!/usr/bin/env bash
# Composes a lang with an LM.
# Usage: utils/format_lm.sh [options] LANG ARPA LANG_TEST
exec "$(dirname "$0")/hybrid.sh" format-lm "$@"
