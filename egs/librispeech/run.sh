#!/usr/bin/env bash
# LibriSpeech (OpenSLR 12 and 31, CC BY 4.0), from 5 to 960 hours, with the lexicon and LMs of OpenSLR 11.
# Usage: egs/librispeech/run.sh [--corpus DIR] [--subsets 'train-clean-100 dev-clean test-clean'] [options]
# DIR holds the subsets' directories, and all that are there are used unless --subsets names some.
# Without DIR they are downloaded: train-clean-5, unless --subsets names others.
set -eo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(dirname "$0")/work own_options='corpus subsets' subsets=''
. "$root/utils/parse_options.sh"
prepared=$work/data/local/librispeech language=$work/data/local/language

if in_stage 0; then
  lm_files=()
  [[ $lexicon ]] || lm_files+=(librispeech-lexicon.txt)
  [[ $lm ]] || lm_files+=(3-gram.pruned.3e-7.arpa.gz)
  [[ $lm || $big_lm ]] || lm_files+=(3-gram.arpa.gz)
  "$root/utils/python.sh" "$root/local/librispeech.py" "$prepared" ${corpus:+--corpus "$corpus"} \
    --subsets "$subsets" --language "${lm_files[*]}"
fi

recipe_options=(--train "$prepared/train" --dev "$prepared/dev")
for dataset in "$prepared"/test*; do [[ ! -f $dataset/text ]] || recipe_options+=(--test "${dataset##*/}=$dataset"); done
[[ $lexicon ]] || recipe_options+=(--lexicon "$language/librispeech-lexicon.txt")
[[ $lm ]] || recipe_options+=(--lm "$language/3-gram.pruned.3e-7.arpa.gz")
[[ $lm || $big_lm ]] || recipe_options+=(--big-lm "$language/3-gram.arpa.gz")
exec "$root/egs/run.sh" --work "$work" "${recipe_options[@]}" "${forwarded[@]}"
