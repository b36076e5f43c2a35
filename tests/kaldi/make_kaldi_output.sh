#!/usr/bin/env bash
# Generates the Kaldi fixtures in this directory. Kaldi's and OpenFst's programs must be on the PATH.
set -euo pipefail
cd "$(dirname "$0")"
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

cat >"$temp_directory/gmm.topo" <<'END'
<Topology> <TopologyEntry> <ForPhones> 2 3 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 <PdfClass> 1 <Transition> 1 0.5 <Transition> 2 0.5 </State> <State> 2 </State> </TopologyEntry>
<TopologyEntry> <ForPhones> 1 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.4 <Transition> 1 0.3 <Transition> 2 0.3 </State>
<State> 1 <PdfClass> 1 <Transition> 0 0.4 <Transition> 1 0.3 <Transition> 2 0.3 </State>
<State> 2 </State> </TopologyEntry> </Topology>
END
cat >"$temp_directory/chain.topo" <<'END'
<Topology> <TopologyEntry> <ForPhones> 1 2 3 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
END
printf '<eps> 0\nsil 1\na 2\nb 3\n' >"$temp_directory/phones.txt"
printf 'input-node name=input dim=6\noutput-node name=output input=input\n' >"$temp_directory/nnet.config"
nnet3-init "$temp_directory/nnet.config" "$temp_directory/raw"
for model_type in gmm chain; do
  gmm-init-mono "$temp_directory/$model_type.topo" 1 $model_type.mdl "$temp_directory/tree"
  [[ $model_type == gmm ]] || nnet3-am-init "$temp_directory/tree" "$temp_directory/chain.topo" "$temp_directory/raw" chain.mdl
  copy-transition-model --binary=false $model_type.mdl $model_type.text.mdl
  seq "$(am-info $model_type.mdl | awk '/transition-ids/ {print $NF}')" | xargs echo all | ali-to-pdf $model_type.mdl ark:- ark,t:$model_type.pdfs
done

# A loop over three one-phone words of the chain model; each word returns to the start state by an epsilon arc.
fstcompile >vector.fst <<'END'
0 1 2 1 0.3
0 2 4 2 0.7
0 3 6 3 1.1
1 1 1 0 0.2
2 2 3 0 0.1
3 3 5 0 0.4
1 0 0 0 0.5
2 0 0 0 0.25
3 0 0 0 0
0 0.125
END
fstconvert --fst_type=const vector.fst const.fst
awk 'BEGIN {srand(1); for (u = 1; u <= 3; u++) {printf "u%d [", u
  for (t = 0; t < 3 + u; t++) {printf "\n"; for (p = 0; p < 6; p++) printf " %.3f", -9 * rand()}; print " ]"}}' >scores.txt
latgen-faster-mapped --acoustic-scale=0.5 --lattice-beam=2 chain.mdl const.fst ark:scores.txt \
  ark,t:lattices.txt ark,t:words.txt ark,t:alignments.txt
