#!/usr/bin/env bash
# CMU's AN4: spelled names, numbers and dates, with the corpus's own dictionary and unigram LM.
# Usage: egs/an4/run.sh [--corpus DIR] [options]
# DIR holds etc/ and wav/. Without it, the corpus is downloaded. Dev is held-out training speakers.
set -eo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(dirname "$0")/work own_options=corpus
. "$root/utils/parse_options.sh"
prepared=$work/data/local/an4

if in_stage 0; then
  "$root/utils/python.sh" "$root/local/an4.py" "$prepared" ${corpus:+--corpus "$corpus"}
fi
exec "$root/egs/run.sh" --work "$work" --train "$prepared/train" --test "$prepared/test" \
  --lexicon "$prepared/lexicon.txt" --lm "$prepared/lm.arpa" --all-gmms true "${forwarded[@]}"
