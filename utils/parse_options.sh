# shellcheck shell=bash disable=SC2034
# Sourced by every recipe, after it has set `root`, the default `work` and `own_options`.
# Each --some-name VALUE becomes $some_name. `forwarded` holds the common options, for egs/run.sh.

exit_with_error() {
  echo "error: $*" >&2
  exit 1
}

print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  cat <<'END'

Every recipe takes:
  --work DIR       where data/, exp/, model/ and the results go
  --stage N        first stage: 0 corpus, 1 lexicon and LM, 2 features, 3 monophones, 4 triphones,
                   5 SAT and alignments, 6 GMM decoding, 7 network, 8 sequence training,
                   9 rescoring and adaptation, 10 end-to-end models
  --stop-stage N   last stage
  --nj N           threads, or a batch system's jobs; the default is one for each core, or 4 jobs.
                   Networks train on $OMP_NUM_THREADS, or up to 8 cores
  --lexicon F      'word phone ...' lines, or a Kaldi dict directory
  --lm F           an ARPA language model
  --big-lm F       a larger one, to rescore lattices with
  --neural-lm M    also rescore with 'lstm', trained here, or with a Hugging Face causal LM
  --lm-text F      the LSTM's text, one sentence a line; the default is the training transcripts
  --engine E       hybrid or k2, for alignment and decoding; --k2-python P names a Python that has k2
  --cmd C          where jobs run: local, slurm, sge, pbs or dask://HOST:PORT
  --config F       options of the steps, in TOML; may be repeated
  --device D       cpu, cuda or cuda:N, for networks; several, as in cuda:0,cuda:1, train data-parallel
  --tag NAME       train another network, as exp/dnn_NAME
  --encoder E      tdnnf (the default), another of docs/networks.md, or your own as module:Class
  --criteria 'C C' stage 8 trains a network with each; the default is lfmmi, and
                   'steps/train_sequence.sh --help' lists them
  --realign true   stage 8 starts from the network's alignments, not the GMM's
  --adapt false    stage 9 doesn't decode again with a network adapted to each speaker
  --end-to-end 'K K'  stage 10 trains each of: ds2, attention, char or subword (CTC with --encoder); or
                   none. The default is the first two, and none with --tag
  --noise DIR      also train on copies augmented with these noises; --rooms DIR, with these RIRs
  --robustness true  stage 9 measures the last network under noise, for the report. So do --test-noise DIR
                   and --test-rooms DIR, which name noises and RIRs that training did not use
  --transfer M     new networks start from the hidden layers of this model, of any language
  --pretrained M   networks read a Whisper or wav2vec 2.0 encoder's output, such as openai/whisper-small's
  --system NAME    the system of the results table that model/ holds, or best; by default the best on dev,
                   unless model/ already holds a better one
  --verbatim true  leave the transcripts' letter case and punctuation as they are
  --all-gmms true  decode dev and test with every GMM, not only the last
END
}

stage=0 stop_stage='' tag='' system='' configs=()
nj='' cmd='' device='' engine='' k2_python=''
corpus='' train='' dev='' test_sets=() test_sources=() verbatim=false
lexicon='' lm='' big_lm='' neural_lm='' lm_text=''
all_gmms=false encoder='' criteria='' realign=false adapt=true end_to_end=''
noise='' rooms='' transfer='' pretrained=''
robustness=false test_noise='' test_rooms=''
forwarded=()

common_options='work stage stop_stage tag system config nj cmd device engine k2_python verbatim'
common_options+=' lexicon lm big_lm neural_lm lm_text all_gmms encoder criteria realign adapt end_to_end'
common_options+=' noise rooms transfer pretrained robustness test_noise test_rooms'

validate_option() { # NAME FLAG VALUE
  local flag=$2 value=$3
  case $1 in
    stage | stop_stage | nj)
      [[ $value =~ ^(0|[1-9][0-9]*)$ ]] || exit_with_error "$flag is '$value'. Use a non-negative integer."
      ;;
    lexicon | lm | big_lm | lm_text | config | noise | rooms | test_noise | test_rooms | transfer)
      [[ -e $value ]] || exit_with_error "$flag is $value, and there is no such file."
      ;;
    cmd)
      [[ $value =~ ^(local|run\.pl|slurm|sge|pbs|dask://.+)$ ]] ||
        exit_with_error "$flag is '$value'. Use local, slurm, sge, pbs or dask://HOST:PORT."
      ;;
    engine)
      [[ $value == hybrid || $value == k2 ]] || exit_with_error "$flag is '$value'. Use hybrid or k2."
      ;;
    end_to_end)
      [[ "$value " =~ ^(none\ |((ds2|attention|char|subword)\ +)+)$ ]] ||
        exit_with_error "$flag is '$value'. Use any of: ds2 attention char subword; or none."
      ;;
    all_gmms | realign | adapt | verbatim | robustness)
      [[ $value == true || $value == false ]] || exit_with_error "$flag is '$value'. Use true or false."
      ;;
  esac
}

add_test_set() { # [NAME=]SOURCE
  if [[ $1 =~ ^([A-Za-z0-9_-]+)=(.*) ]]; then
    test_sets+=("${BASH_REMATCH[1]}")
    test_sources+=("${BASH_REMATCH[2]}")
  else
    test_sets+=(test)
    test_sources+=("$1")
  fi
}

# Succeeds if stage N is to run. Steps record $HYBRID_STAGE in their timings.
in_stage() { # N
  export HYBRID_STAGE=$1
  ((stage <= $1 && $1 <= ${stop_stage:-$1}))
}

while (($#)); do
  if [[ $1 == -h || $1 == --help ]]; then
    print_usage
    exit
  fi
  if [[ $1 == --*=* ]]; then set -- "${1%%=*}" "${1#*=}" "${@:2}"; fi
  name=${1#--}
  name=${name//-/_}
  [[ $1 == --* && " $common_options ${own_options:?} " == *" $name "* ]] ||
    exit_with_error "there is no option $1. See '$0 --help'."
  [[ ${2:-} && $2 != --* ]] || exit_with_error "$1 needs a value."
  validate_option "$name" "$1" "$2"
  case $name in
    config) configs+=("$2") ;;
    test) add_test_set "$2" ;;
    *) printf -v "$name" %s "$2" ;;
  esac
  if [[ " $own_options " != *" $name "* ]]; then forwarded+=("$1" "$2"); fi
  shift 2
done

if [[ $lm_text && $neural_lm != lstm ]]; then
  exit_with_error "--lm-text is for --neural-lm lstm. For an n-gram, use 'hybrid lm train' and --lm."
fi
if [[ $pretrained && $noise$rooms$transfer ]]; then
  exit_with_error "--pretrained cannot be combined with --noise, --rooms or --transfer."
fi
if [[ $transfer && $encoder ]]; then
  exit_with_error "--transfer determines the encoder. Leave out --encoder."
fi
if [[ $tag || $criteria || $transfer || ${test_sets[*]} ]]; then
  "$root/utils/hybrid.sh" recipe check-options ${tag:+--tag="$tag"} ${criteria:+--criteria="$criteria"} \
    ${transfer:+--transfer="$transfer"} --test-sets="${test_sets[*]}" || exit
fi

criteria=${criteria:-lfmmi}
neural_lm=${neural_lm%/}
if [[ $test_noise || $test_rooms ]]; then robustness=true; fi
if [[ ! $end_to_end && ! $tag ]]; then end_to_end='ds2 attention'; fi
if [[ $end_to_end == none ]]; then end_to_end=''; fi
