# shellcheck shell=bash
# Sourced by egs/run.sh after utils/parse_options.sh: how steps are called, and the loops over data sets.

job_options=(${nj:+--nj "$nj"} ${cmd:+--cmd "$cmd"})
for config in "${configs[@]}"; do job_options+=(--config "$config"); done
device_options=(${device:+--device "$device"})
search_options=("${device_options[@]}" ${engine:+--engine "$engine"} ${k2_python:+--k2-python "$k2_python"})
decode_options=("${search_options[@]}")
if $verbatim; then decode_options+=(--verbatim true); fi
if ((${#test_sets[@]} == 0)); then test_sets=(test); fi

# Runs a script of steps/ or utils/ with the recipe's --nj, --cmd and --config.
run() { # SCRIPT ARGUMENT...
  "$root/$1" "${job_options[@]}" "${@:2}"
}

# Runs a `hybrid` command with the same options.
hybrid() { # COMMAND ARGUMENT...
  "$root/utils/hybrid.sh" "$@" "${job_options[@]}"
}

# Records the command in the work directory. From here on, the results table is written at any exit.
start_recipe() {
  if ((stage == 0)) && [[ ! $train || ! ${test_sources[*]} ]]; then
    exit_with_error "give --train DIR and --test DIR. See '$0 --help'."
  fi
  if [[ $encoder == *:* ]]; then export HYBRID_ENCODERS=$encoder; fi
  "$root/utils/hybrid.sh" recipe start "${job_options[@]}" -- "$work" "${command_line[@]}"
  # Steps check themselves from file metadata, which doesn't cover a pretrained encoder or its stored features.
  if [[ ! $pretrained ]]; then export HYBRID_QUICK_CHECKS=$work/.checks; fi
  trap 'write_results --unfinished' EXIT
}

write_results() { # OPTION...
  if [[ -d $data ]]; then HYBRID_STAGE="" hybrid results "${device_options[@]}" "$@" "$work"; fi
}

# Only a run that gets here may replace model/.
finish_recipe() {
  trap - EXIT
  write_results ${system:+--system "$system"}
}

# Sets `weight_options`. The LM weight and word penalty are tuned on dev alone, and reused for the test sets.
set_weight_options() { # DATASET DEV_DECODE_DIRECTORY
  if [[ $1 == dev ]]; then weight_options=(--tune); else weight_options=(--weights-from "$2"); fi
}

decode_sets() { # MODEL GRAPH
  local model=$1 graph=$2 dataset
  for dataset in dev "${test_sets[@]}"; do
    set_weight_options "$dataset" "$model/decode_dev"
    run steps/decode.sh "${decode_options[@]}" "${weight_options[@]}" "$graph" "$data/$dataset" "$model/decode_$dataset"
  done
}

# A quick check of an early GMM, on 25 utterances.
decode_dev_subset() { # MODEL
  hybrid data subset "$data/dev" 25 "$data/dev_part"
  run steps/decode.sh "${decode_options[@]}" --tune "$1/graph" "$data/dev_part" "$1/decode_dev_part"
}

# A second pass, after self-training on each speaker's pseudo-labels.
decode_sets_adapted() { # MODEL
  local model=$1 dataset
  for dataset in dev "${test_sets[@]}"; do
    set_weight_options "$dataset" "$model/decode_dev.adapted"
    run steps/decode.sh "${decode_options[@]}" "${weight_options[@]}" --adapt-to "$model/decode_$dataset${big_lm:+.big}" \
      "$model/graph" "$data/$dataset" "$model/decode_$dataset.adapted"
  done
}

decode_sets_without_lm() { # END_TO_END_MODEL
  local model=$1 dataset
  for dataset in dev "${test_sets[@]}"; do
    run steps/decode.sh "${decode_options[@]}" --method units "$model/graph" "$data/$dataset" "$model/decode_$dataset.alone"
  done
}

# Rescores MODEL/decode_SET[SUFFIX] with --big-lm and then --neural-lm, where they are given.
rescore_sets() { # MODEL [SUFFIX]
  local model=$1 suffix=$2 neural_name=${neural_lm##*/} dataset lattices
  for dataset in dev "${test_sets[@]}"; do
    lattices=$model/decode_$dataset$suffix
    if [[ $big_lm ]]; then
      set_weight_options "$dataset" "$model/decode_dev$suffix.big"
      run steps/lmrescore.sh "${weight_options[@]}" "$lattices" "$data/lm_big" "$lattices.big"
    fi
    if [[ $neural_lm ]]; then
      set_weight_options "$dataset" "$model/decode_dev$suffix.$neural_name"
      run steps/lmrescore_neural.sh "${device_options[@]}" "${weight_options[@]}" \
        "$lattices${big_lm:+.big}" "$neural_lm" "$lattices.$neural_name"
    fi
  done
}

rescore_sets_with_attention() { # ATTENTION_MODEL
  local model=$1 dataset
  for dataset in dev "${test_sets[@]}"; do
    set_weight_options "$dataset" "$model/decode_dev.attention"
    run steps/rescore_attention.sh "${device_options[@]}" "${weight_options[@]}" \
      "$model/decode_$dataset${big_lm:+.big}" "$model" "$model/decode_$dataset.attention"
  done
}

measure_robustness() { # MODEL
  local dataset
  for dataset in "${test_sets[@]}"; do
    hybrid robustness "${device_options[@]}" ${test_noise:+--noise "$test_noise"} ${test_rooms:+--rooms "$test_rooms"} \
      "$1/decode_$dataset${big_lm:+.big}"
  done
}
