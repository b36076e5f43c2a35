#!/usr/bin/env bash
# Decodes and scores DATA. As in Kaldi, the model is the parent directory of OUT.
# Usage: steps/decode.sh [options] GRAPH DATA OUT
hybrid=$(dirname "$0")/../utils/hybrid.sh
if (($# < 3)); then
  echo "Usage: $0 [options] GRAPH DATA OUT. The options are those of 'hybrid decode --help'." >&2
  exit 1
fi
graph=${*: -3:1}
data=${*: -2:1}
output_directory=${*: -1}
exec "$hybrid" decode --graph "$graph" "${@:1:$#-3}" "$(dirname "$output_directory")" "$data" "$output_directory"
