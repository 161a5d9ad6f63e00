#!/usr/bin/env bash
# Every run behind the tables, and then the report: an estimated 11 hours on 2 cores.
# Started again, it takes up where it was.
#
#   ./reproduce.sh                 everything
#   ./reproduce.sh short mlm       only these parts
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
  for seed in 0 1 2; do parser small-tagger-seed$seed "" --head tagger --minutes 15 --seed $seed; done
}

decoders() {
  parser small-frames "" --target frames --minutes 30
  parser base-frames "" --size base --target frames --minutes 120
  parser small-canonical "--limit 100" --target canonical --minutes 45
  parser small-verbatim "--limit 100" --minutes 45
}

controls() {
  for system in "tagger --head tagger" "frames --target frames"; do
    parser "small-${system%% *}-random" "" ${system#* } --init random --minutes 60
    parser "tiny-${system%% *}" "" ${system#* } --size tiny --minutes 60
  done
  parser small-tagger-nonce "" --head tagger --minutes 15 --nonce
  parser base-tagger "" --head tagger --minutes 15 --size base
  for data in recogs_v2 cogs; do parser small-tagger-$data "" --head tagger --minutes 15 --data $data; done
}

short() {
  parser small-tagger-4min "--limit 100" --head tagger --minutes 4
  parser tiny-tagger-1epoch "--limit 100" --size tiny --head tagger --epochs 1
}

mlm() {  # the link to accuracy needs `short`
  local verdicts=runs/tiny-tagger-1epoch/predictions-gen-limit100.tsv
  for seed in 0 1 2; do
    "$python" "$here/train_mlm.py" --data cogs --recipe paper converged pretrained shifted --seed $seed --resume
    if [ -f $verdicts ]; then
      "$python" "$here/surprisal.py" --run runs/mlm-converged-cogs-seed$seed --verdicts $verdicts
    fi
  done
}

for part in ${*:-short tagger decoders controls mlm}; do
  case $part in
    short | tagger | decoders | controls | mlm) $part ;;
    *) echo "error: no part '$part'; there are short, tagger, decoders, controls and mlm" >&2; exit 1 ;;
  esac
done
"$python" "$here/report.py" runs
