#!/usr/bin/env bash
# The whole chain on Asterisk's telephone prompts: one speaker, 24 minutes, CC BY-SA 3.0.
# Usage: egs/demo/run.sh [--corpus DIR] [options]
# DIR is the unpacked asterisk-core-sounds-en archive, G.722 or WAV. Without it, that is downloaded.
set -eo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(dirname "$0")/work own_options=corpus
. "$root/utils/parse_options.sh"
prepared=$work/data/local/asterisk

if in_stage 0; then
  "$root/utils/python.sh" "$root/local/asterisk.py" "$prepared" ${corpus:+--corpus "$corpus"}
fi
exec "$root/egs/run.sh" --work "$work" --train "$prepared/train" --dev "$prepared/dev" --test "$prepared/test" \
  --lexicon "$prepared/lexicon.txt" --config "$root/egs/demo/settings.toml" --adapt false --end-to-end char \
  "${forwarded[@]}"
