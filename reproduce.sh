#!/usr/bin/env bash
# Every run behind the tables, and then the report: an estimated 9 hours on 2 cores,
# and a day more for `scratch` if there is no GPU. Started again, it takes up where it was.
#
#   ./reproduce.sh                 everything
#   ./reproduce.sh tagger mlm      only these parts
set -euo pipefail
python=${PYTHON:-python}
here=$(dirname "$0")

# parser FOLDER "EVALUATE FLAGS" TRAINING FLAGS...
parser() {
  local run=runs/$1 rows=$2
  shift 2
  "$python" "$here/train_seq2seq.py" --data recogs_v1 --out "$run" --resume "$@"
  for split in gen test; do
    "$python" "$here/evaluate.py" --run "$run" --split $split $rows
    if [ -f "$run/frames.json" ]; then
      "$python" "$here/evaluate.py" --run "$run" --split $split $rows --unconstrained
    fi
  done
}

tagger() {
  mkdir -p runs
  [ -f runs/challenge.tsv ] || "$python" "$here/probes.py" --challenge --data recogs_v1 --seed 1 --out runs/challenge.tsv
  for seed in 0 1 2; do
    parser small-tagger-seed$seed "" --head tagger --minutes 15 --seed $seed
    for rows in "--skip 100" "--gold runs/challenge.tsv" "--gold runs/challenge.tsv --unconstrained"; do
      "$python" "$here/evaluate.py" --run runs/small-tagger-seed$seed $rows
    done
  done
}

decoders() {
  parser small-frames "" --target frames --minutes 30
  parser base-frames "" --size base --target frames --minutes 120
  parser small-canonical "--limit 100" --target canonical --minutes 45
  parser small-verbatim "--limit 100" --minutes 45
}

scratch() {  # wants a GPU
  for seed in 0 1 2; do
    for system in "tagger --head tagger" "frames --target frames"; do
      parser "small-${system%% *}-random-seed$seed" "" ${system#* } --init random --seed $seed
      parser "tiny-${system%% *}-seed$seed" "" ${system#* } --size tiny --seed $seed
    done
  done
}

controls() {
  parser small-tagger-nonce "" --head tagger --minutes 15 --nonce
  parser base-tagger "" --head tagger --minutes 15 --size base
  for data in recogs_v2 cogs; do parser small-tagger-$data "" --head tagger --minutes 15 --data $data; done
}

mlm() {
  parser tiny-tagger-1epoch "--limit 100" --size tiny --head tagger --epochs 1 --lr 5e-4 --position-lr 5e-4 --batch-size 32
  local verdicts=runs/tiny-tagger-1epoch/predictions-gen-limit100.tsv
  for seed in 0 1 2; do
    "$python" "$here/train_mlm.py" --data cogs --recipe paper converged pretrained shifted --seed $seed --resume
    "$python" "$here/surprisal.py" --run runs/mlm-converged-cogs-seed$seed --verdicts $verdicts
  done
}

for part in ${*:-tagger decoders controls mlm scratch}; do
  case $part in
    tagger | decoders | controls | mlm | scratch) $part ;;
    *) echo "error: no part '$part'; there are tagger, decoders, controls, mlm and scratch" >&2; exit 1 ;;
  esac
done
"$python" "$here/report.py" runs
