#!/usr/bin/env bash
# Every run behind the tables, and then the report: an estimated 9 hours on 2 cores,
# and a day more for `scratch` if there is no GPU. Started again, it takes up where it was.
#
#   ./reproduce.sh                 everything
#   ./reproduce.sh tagger mlm      only these parts
set -euo pipefail
python=${PYTHON:-python}
here=$(dirname "$0")
parts="tagger frames canonical verbatim nonce recogs_v2 cogs base scratch mlm"

# score FOLDER FLAGS...: with and without constraints
score() {
  "$python" "$here/evaluate.py" --run "runs/$1" "${@:2}"
  "$python" "$here/evaluate.py" --run "runs/$1" "${@:2}" --unconstrained
}

# parser FOLDER FLAGS...: train it and score it. Whole LFs are slow to write, so such a parser is scored on a sample.
parser() {
  "$python" "$here/train_seq2seq.py" --data recogs_v1 --out "runs/$1" --resume "${@:2}"
  if [ -f "runs/$1/frames.json" ]; then
    score "$1" --split gen
    score "$1" --split test
  else
    "$python" "$here/evaluate.py" --run "runs/$1" --split gen --limit 100
    "$python" "$here/evaluate.py" --run "runs/$1" --split test --limit 300
  fi
}

# headline FOLDER FLAGS...: a parser that is also scored on the rows that no design has seen
headline() {
  parser "$@"
  [ -f runs/challenge.tsv ] || "$python" "$here/probes.py" --challenge --data recogs_v1 --seed 1 --out runs/challenge.tsv
  score "$1" --skip 100
  score "$1" --gold runs/challenge.tsv
}

tagger() { for seed in 0 1 2; do headline small-tagger-seed$seed --head tagger --minutes 15 --seed $seed; done; }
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
  for seed in 0 1 2; do
    for system in "tagger --head tagger" "frames --target frames"; do
      parser "small-${system%% *}-random-seed$seed" ${system#* } --init random --seed $seed
      parser "tiny-${system%% *}-seed$seed" ${system#* } --size tiny --seed $seed
    done
  done
}

mlm() {
  canonical
  local verdicts=runs/small-canonical/predictions-gen-limit100.tsv
  for seed in 0 1 2; do
    "$python" "$here/train_mlm.py" --data cogs --recipe paper converged pretrained shifted --seed $seed --resume
    "$python" "$here/surprisal.py" --run runs/mlm-converged-cogs-seed$seed --verdicts $verdicts
  done
}

for part in "$@"; do
  [[ " $parts " == *" $part "* ]] || { echo "error: no part '$part'; the parts are: $parts" >&2; exit 1; }
done
for part in ${*:-$parts}; do $part; done
"$python" "$here/report.py" runs
