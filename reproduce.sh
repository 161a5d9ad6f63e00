#!/usr/bin/env bash
# Every run behind the tables, and then the report: about 14 hours on 2 cores,
# and a day more for `scratch` if there is no GPU. Started again, it takes up where it was.
#
#   ./reproduce.sh                 everything
#   ./reproduce.sh tagger mlm      only these parts
#   QUICK=1 ./reproduce.sh         two steps and a few rows of each, in quick/, to see that all of it runs
set -euo pipefail
python=${PYTHON:-python}
here=$(cd "$(dirname "$0")" && pwd)
parts="table4 verbatim grammar slog strings tagger frames canonical nonce recogs_v2 cogs base scratch mlm"
seeds="0 1 2" few_steps="" few_rows=""
if [ -n "${QUICK:-}" ]; then
  seeds=0 few_steps="--max-steps 2 --batch-size 4" few_rows="--limit 1 --max-length 8"
  mkdir -p quick && cd quick
fi

train() { "$python" "$here/train_seq2seq.py" --data recogs_v1 --out "runs/$1" --resume "${@:2}" $few_steps; }
evaluate() { "$python" "$here/evaluate.py" --run "runs/$1" "${@:2}" $few_rows; }

# score FOLDER FLAGS...: with and without constraints
score() {
  evaluate "$@"
  evaluate "$@" --unconstrained
}

# parser FOLDER FLAGS...: train it and score it. Whole LFs are slow to write, so such a parser is scored on a sample.
parser() {
  train "$1" --precision fp32 "${@:2}"
  if [ -f "runs/$1/frames.json" ]; then
    score "$1" --split gen
    score "$1" --split test
  else
    evaluate "$1" --split gen --limit 100
    evaluate "$1" --split test --limit 300
  fi
}

challenge() {
  [ -f runs/challenge.tsv ] || "$python" "$here/probes.py" --challenge --data recogs_v1 --seed 1 --out runs/challenge.tsv
}

# headline FOLDER FLAGS...: a parser that is also scored on the rows that no design has seen
headline() {
  parser "$@"
  challenge
  score "$1" --skip 100
  score "$1" --gold runs/challenge.tsv
}

table4() {
  local run=small-verbatim-120 way name snapshot papers=()
  train $run --trim-vocab --minutes 120 --snapshots --precision bf16
  for name in obj_pp_to_subj_pp cp_recursion pp_recursion subj_to_obj_proper prim_to_obj_proper prim_to_subj_proper; do
    papers+=(--category $name)
  done
  for way in "" --fresh-variables --no-shared-piece; do
    evaluate $run $way --split test --limit 200
    evaluate $run $way --limit 50
    [ "$way" = --no-shared-piece ] || evaluate $run $way --limit 200 "${papers[@]}"
    for snapshot in runs/$run/snapshot-*; do
      [ -f "$snapshot" ] || continue
      evaluate $run $way --split test --limit 200 --step "$(basename "${snapshot##*-}" .safetensors)"
    done
  done
}

grammar() {
  for data in slog cogs recogs_v1 recogs_v2 recogs_positional_index; do
    train grammar-$data --arch grammar --data $data
    for rows in "--split gen" "--skip 100" "--split test"; do evaluate grammar-$data $rows; done
  done
  challenge
  evaluate grammar-recogs_v1 --gold runs/challenge.tsv
}

slog() {
  parser small-canonical-slog --data slog --target canonical --minutes 45 --precision bf16
  train small-tagger-slog --data slog --head tagger --minutes 10 --precision bf16
  evaluate small-tagger-slog --limit 100
  evaluate small-tagger-slog --split test --limit 300
}

strings() {
  train small-verbatim-scan_jump --data scan_jump --trim-vocab --minutes 30 --precision bf16
  evaluate small-verbatim-scan_jump --split test --limit 500
  train small-verbatim-cogs_variable_free --data cogs_variable_free --trim-vocab --minutes 30 --precision bf16
  evaluate small-verbatim-cogs_variable_free --limit 50
  evaluate small-verbatim-cogs_variable_free --split test --limit 300
}

tagger() { for seed in $seeds; do headline small-tagger-seed$seed --head tagger --minutes 15 --seed $seed; done; }
frames() { headline small-frames --target frames --minutes 30; }
canonical() { parser small-canonical --target canonical --minutes 45; }
verbatim() { parser small-verbatim --minutes 45; }
nonce() { parser small-tagger-nonce --head tagger --minutes 15 --nonce; }
recogs_v2() { parser small-tagger-recogs_v2 --head tagger --minutes 15 --data recogs_v2; }
cogs() { parser small-tagger-cogs --head tagger --minutes 15 --data cogs; }

base() {
  headline base-tagger --size base --head tagger --minutes 15
  headline base-frames --size base --target frames --minutes 60
}

scratch() {  # wants a GPU
  for seed in $seeds; do
    for system in "tagger --head tagger" "frames --target frames"; do
      parser "small-${system%% *}-random-seed$seed" ${system#* } --init random --seed $seed --precision auto
      parser "tiny-${system%% *}-seed$seed" ${system#* } --size tiny --seed $seed --precision auto
    done
  done
}

mlm() {
  canonical
  local verdicts=(runs/small-canonical/predictions-gen-limit1*.tsv)
  for seed in $seeds; do
    "$python" "$here/train_mlm.py" --data cogs --recipe paper converged pretrained shifted --seed $seed --resume \
      --precision fp32 $few_steps
    "$python" "$here/surprisal.py" --run runs/mlm-converged-cogs-seed$seed --verdicts "${verdicts[0]}"
  done
}

for part in "$@"; do
  [[ " $parts " == *" $part "* ]] || { echo "error: no part '$part'; the parts are: $parts" >&2; exit 1; }
done
for part in ${*:-$parts}; do $part; done
"$python" "$here/report.py" runs
