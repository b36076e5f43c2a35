#!/usr/bin/env bash
# Mozilla's Common Voice zh-CN (CC0): read Mandarin, with pinyin phones and scored by character.
# Usage: egs/commonvoice_zh/run.sh --corpus DIR [options]
# DIR holds clips/ and the .tsv files, from https://commonvoice.mozilla.org.
set -eo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(dirname "$0")/work own_options=corpus
. "$root/utils/parse_options.sh"
prepared=$work/data/local/commonvoice_zh

if in_stage 0; then
  "$root/utils/python.sh" "$root/local/commonvoice_zh.py" "$prepared" ${corpus:+--corpus "$corpus"}
fi
exec "$root/egs/run.sh" --work "$work" --train "$prepared/train" --dev "$prepared/dev" --test "$prepared/test" \
  "${forwarded[@]}"
