#!/usr/bin/env bash
# From transcribed recordings to a WER table. A step that is up to date is skipped.
# Usage: egs/run.sh --train DIR [--dev DIR] --test [NAME=]DIR [--test NAME=DIR ...] [options]
# Each DIR is a Kaldi data directory, a directory of audio with .txt files, a CSV or TSV file, or lhotse
# manifests. Without --dev, it is held out of train.
set -eo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=work own_options='train dev test' command_line=("$0" "$@")
. "$root/utils/parse_options.sh"
. "$root/utils/recipe_functions.sh" # run, hybrid, and the functions that loop over dev and the test sets

data=$work/data
exp=$work/exp
suffix=${tag:+_$tag}
dnn=$exp/dnn$suffix
start_recipe

# Stage 0: data. Data, lexicon and LMs on the command line are imported whatever --stage is,
# so that no result comes from an outdated version of them.
export HYBRID_STAGE=0
import_options=()
if $verbatim; then
  import_options=(--verbatim)
elif [[ $lexicon ]]; then
  import_options=(--words "$lexicon")
elif [[ $lm ]]; then
  hybrid lm compile "$lm" "$data/local/lm_words"
  import_options=(--words "$data/local/lm_words")
fi
if [[ $train ]]; then
  split_options=()
  for source in ${dev:+"$dev"} "${test_sources[@]}"; do split_options+=(--exclude "$source"); done
  if [[ ! $dev ]]; then split_options+=(--hold-out-to "$data/dev"); fi
  hybrid data import "${import_options[@]}" "${split_options[@]}" "$train" "$data/train"
fi
if [[ $dev ]]; then
  hybrid data import "${import_options[@]}" "$dev" "$data/dev" --apart-from "$data/train"
fi
for index in "${!test_sources[@]}"; do
  hybrid data import "${import_options[@]}" "${test_sources[index]}" "$data/${test_sets[index]}" --apart-from "$data/train"
done
if [[ $stop_stage == 0 ]]; then exit; fi

# Stage 1: lexicon and LM.
if in_stage 1 || [[ $lexicon ]]; then
  run utils/prepare_lang.sh ${lexicon:+--lexicon "$lexicon"} ${lm:+--lm "$lm"} "$data/train" "$data/lang"
fi
if in_stage 1 && [[ ! $lm ]]; then
  run steps/train_lm.sh "$data/train" "$data/lang" "$data/local/lm"
  lm=$data/local/lm/lm.arpa.gz
fi
if [[ $lm ]]; then hybrid lm compile --lang "$data/lang" "$lm" "$data/lm"; fi
if [[ $big_lm ]]; then hybrid lm compile --lang "$data/lang" "$big_lm" "$data/lm_big"; fi

# Stage 2: MFCCs for the GMMs, and Fbank features for the networks.
if in_stage 2; then
  run steps/make_mfcc.sh "$data/train"
  run steps/make_fbank.sh "$data/train"
fi

# Stage 3: monophones.
if in_stage 3; then
  run steps/train_mono.sh "$data/train" "$data/lang" "$exp/mono"
  run steps/align_si.sh "${search_options[@]}" "$data/train" "$data/lang" "$exp/mono" "$exp/mono_ali"
fi

# Stage 4: triphones on deltas, then on LDA+MLLT features.
if in_stage 4; then
  run steps/train_deltas.sh auto auto "$data/train" "$data/lang" "$exp/mono_ali" "$exp/tri1"
  run steps/align_si.sh "${search_options[@]}" "$data/train" "$data/lang" "$exp/tri1" "$exp/tri1_ali"
  run steps/train_lda_mllt.sh auto auto "$data/train" "$data/lang" "$exp/tri1_ali" "$exp/tri2"
  run steps/align_si.sh "${search_options[@]}" "$data/train" "$data/lang" "$exp/tri2" "$exp/tri2_ali"
fi

# Stage 5: speaker adaptive training, its alignments, and pronunciation probabilities.
if in_stage 5; then
  run steps/train_sat.sh auto auto "$data/train" "$data/lang" "$exp/tri2_ali" "$exp/tri3"
  run steps/align_fmllr.sh "${search_options[@]}" "$data/train" "$data/lang" "$exp/tri3" "$exp/tri3_ali"
  run steps/get_train_ctm.sh "$data/train" "$exp/tri3_ali" "$exp/tri3_ctm"
  run steps/get_prons.sh "$data/train" "$data/lang" "$exp/tri3_ali" "$data/lang_prons"
fi

# Stage 6: graphs and GMM decoding. Stages 7 and 8 use the SAT model's graph too.
if in_stage 6 || in_stage 7 || in_stage 8; then
  run utils/format_lm.sh "$data/lang_prons" "$data/lm" "$data/lang_test"
  run utils/mkgraph.sh "$data/lang_test" "$exp/tri3" "$exp/tri3/graph"
fi
if in_stage 6; then
  for gmm in "$exp"/{mono,tri1,tri2}; do
    run utils/mkgraph.sh "$data/lang_test" "$gmm" "$gmm/graph"
    if $all_gmms; then decode_sets "$gmm" "$gmm/graph"; else decode_dev_subset "$gmm"; fi
  done
  decode_sets "$exp/tri3/si" "$exp/tri3/graph"
  decode_sets "$exp/tri3" "$exp/tri3/graph"
fi

# The optional inputs of stages 7, 8 and 10: augmented copies, or a pretrained encoder's features.
train_options=("${device_options[@]}" --dev "$data/dev")
feature_options=()
encoder_options=(${transfer:+--transfer "$transfer"} ${encoder:+--encoder "$encoder"})
if in_stage 7 || in_stage 8 || in_stage 10; then
  if [[ $noise || $rooms ]]; then
    hybrid augment ${noise:+--noise "$noise"} ${rooms:+--rooms "$rooms"} "$data/train" "$data/local/augmented$suffix"
    train_options+=(--augmented "$data/local/augmented$suffix")
  fi
  if [[ $pretrained ]]; then
    for dataset in train dev "${test_sets[@]}"; do
      run steps/make_pretrained.sh "${device_options[@]}" --pretrained "$pretrained" "$data/$dataset"
    done
    feature_options=(--features pretrained)
  fi
fi

# Stage 7: a network trained with cross-entropy.
if in_stage 7; then
  run steps/train_dnn.sh "${train_options[@]}" "${feature_options[@]}" "${encoder_options[@]}" \
    "$data/train" "$data/lang" "$exp/tri3_ali" "$dnn"
  decode_sets "$dnn" "$exp/tri3/graph"
fi

# Stage 8: sequence training, once for each of --criteria.
if in_stage 8; then
  hybrid recipe check-network ${encoder:+--encoder "$encoder"} ${pretrained:+--pretrained} ${transfer:+--transferred} "$dnn"
  alignments=$exp/tri3_ali
  if $realign; then
    alignments=${dnn}_ali
    run steps/align_si.sh "${search_options[@]}" "$data/train" "$data/lang" "$dnn" "$alignments"
  fi
  for criterion in $criteria; do
    model=${dnn}_$criterion
    run steps/train_sequence.sh "${train_options[@]}" --criterion "$criterion" \
      "$data/train" "$data/lang" "$alignments" "$dnn" "$model"
    graph_model=$(hybrid recipe select-graph "$model" "$exp/tri3") # tri3, unless the criterion built a tree
    run utils/mkgraph.sh "$data/lang_test" "$graph_model" "$graph_model/graph"
    decode_sets "$model" "$graph_model/graph"
  done
fi

# Stage 9: rescoring, speaker adaptation and the robustness table. Stage 10 uses the LSTM LM too.
if [[ $neural_lm == lstm ]] && { in_stage 9 || in_stage 10; }; then
  neural_lm=$exp/lstm
  run steps/train_lstm_lm.sh "${device_options[@]}" "${lm_text:-$data/train}" "$neural_lm"
fi
if in_stage 9; then
  # A run that starts here rescores the networks of every criterion that an earlier run trained.
  if ((stage == 9)); then criteria=$(hybrid recipe list-criteria); fi
  if [[ $tag ]]; then hybrid recipe check-network "$dnn"; fi
  models=("$exp/tri3/si" "$exp/tri3" "$dnn")
  for criterion in $criteria; do models+=("${dnn}_$criterion"); done
  for model in "${models[@]}"; do
    if [[ ! -d $model/decode_dev ]]; then continue; fi
    last_model=$model
    rescore_sets "$model"
    if $adapt && [[ $model == "${dnn}_lfmmi" ]]; then
      decode_sets_adapted "$model"
      rescore_sets "$model" .adapted
    fi
  done
  if $robustness; then measure_robustness "$last_model"; fi
fi

# Stage 10: end-to-end models.
if in_stage 10; then
  for model_type in $end_to_end; do
    model=$exp/$model_type$suffix
    if [[ $model_type == subword ]]; then units=subword; else units=char; fi
    lang=$data/lang_$units
    hybrid prepare-units --units $units "$data/lang" "$lang"
    run utils/format_lm.sh "$lang" "$data/lm" "${lang}_test"
    case $model_type in
      attention) trainer=(steps/train_attention.sh) ;;
      ds2) trainer=(steps/train_ctc.sh --encoder bigru) ;;
      char | subword) trainer=(steps/train_ctc.sh "${encoder_options[@]}") ;;
    esac
    run "${trainer[@]}" "${train_options[@]}" "${feature_options[@]}" "$data/train" "$lang" "$model"
    run utils/mkgraph.sh "${lang}_test" "$model" "$model/graph"
    decode_sets "$model" "$model/graph"
    decode_sets_without_lm "$model"
    rescore_sets "$model"
    if [[ $model_type == attention ]]; then rescore_sets_with_attention "$model"; fi
  done
fi

finish_recipe
