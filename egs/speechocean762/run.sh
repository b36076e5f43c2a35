#!/usr/bin/env bash
# speechocean762 (OpenSLR 101, CC BY 4.0): English read by Mandarin-speaking adults and children.
# Usage: egs/speechocean762/run.sh [--corpus DIR] [options]
# DIR holds WAVE/, train/, test/ and resource/. Without it, the corpus is downloaded.
set -eo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(dirname "$0")/work own_options=corpus
. "$root/utils/parse_options.sh"
prepared=$work/data/local/speechocean762

if in_stage 0; then
  "$root/utils/python.sh" "$root/local/speechocean762.py" "$prepared" ${corpus:+--corpus "$corpus"}
fi
exec "$root/egs/run.sh" --work "$work" --train "$prepared/train" --dev "$prepared/dev" --test "$prepared/test" \
  --lexicon "$prepared/lexicon.txt" "${forwarded[@]}"
