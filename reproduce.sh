#!/usr/bin/env bash
# Every run behind the tables, and then the report: about a day and a half on a CPU, and a day more for `scratch` if there
# is no GPU. Each run has the steps, threads and precision of its record in results/. Started again, it goes on where it was.
#
#   ./reproduce.sh                 everything
#   ./reproduce.sh tagger mlm      only these parts
#   BF16=fp32 ./reproduce.sh       on a processor without bf16, where emulating it is slow
#   GEO=DIR ./reproduce.sh geo     DIR holds GeoQuery's four splits: see docs/own-data.md
#   QUICK=1 ./reproduce.sh         two steps and a few rows of each, in quick/, to see that all of it runs
set -euo pipefail
python=${PYTHON:-python}
here=$(cd "$(dirname "$0")" && pwd)
parts="table4 short_rows ten_numbers grammar slog strings tagger frames canonical nonce recogs_v2 cogs scratch"
parts+=" mlm left_to_right ablations large fair baselines recogs_baselines pretraining exposure sampled cue_based geo"
bf16=${BF16:-bf16} geo=${GEO:+$(cd "$GEO" && pwd)}
export OMP_NUM_THREADS=1  # a run that had two threads says so
seeds="0 1 2" few_steps="" few_rows="" few_probes="" gen_sample=gen-limit100
if [ -n "${QUICK:-}" ]; then
  seeds=0 few_steps="--max-steps 2 --batch-size 4" few_rows="--limit 1 --max-length 8" few_probes="--per-cell 2"
  gen_sample=gen-limit1-max_length8
  mkdir -p quick && cd quick
fi

train() { "$python" "$here/train_seq2seq.py" --data recogs_v1 --precision fp32 --out "runs/$1" --resume "${@:2}" $few_steps; }
evaluate() { "$python" "$here/evaluate.py" --run "runs/$1" "${@:2}" $few_rows; }
train_lm() { "$python" "$here/train_mlm.py" --data cogs --precision fp32 --resume "$@" $few_steps $few_probes; }
split() { [ -f "data/$1/train.tsv" ] || "$python" "$here/splits.py" --data recogs_v1 --out "data/$1" "${@:2}"; }

# score FOLDER FLAGS...: with and without constraints
score() {
  evaluate "$@"
  evaluate "$@" --unconstrained
}

# parser FOLDER FLAGS...: train it and score it. Whole LFs are slow to write, so such a parser is scored on a sample.
parser() {
  train "$@"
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

# paper_rows FOLDER FLAGS...: Table 4's seven rows on 200 sentences each, and the other categories on 50, decoded both ways
paper_rows() {
  local way name papers=()
  for name in obj_pp_to_subj_pp cp_recursion pp_recursion subj_to_obj_proper prim_to_obj_proper prim_to_subj_proper; do
    papers+=(--category $name)
  done
  for way in "" --fresh-variables; do
    evaluate "$@" $way --split test --limit 200
    evaluate "$@" $way --limit 50
    evaluate "$@" $way --limit 200 "${papers[@]}"
  done
  evaluate "$@" --no-shared-piece --split test --limit 200
}

# curve FOLDER WAYS...: 200 rows of test at each snapshot, with each of these flags
curve() {
  local way snapshot
  for way in "${@:2}"; do
    for snapshot in runs/$1/snapshot-*; do
      [ -f "$snapshot" ] || continue
      evaluate "$1" $way --split test --limit 200 --step "$(basename "${snapshot##*-}" .safetensors)"
    done
  done
}

table4() {
  first_tenth
  train base-verbatim-100 --size base --trim-vocab --max-steps 185 --precision $bf16
  paper_rows base-verbatim-100
}

# The paper's own schedule, stopped after its first dev check. --resume would go on.
first_tenth() {
  local run=small-verbatim-first-tenth every=212 last=848 step way
  [ -z "${QUICK:-}" ] || every=1 last=2
  if [ ! -f runs/$run/snapshot-$last.safetensors ]; then
    OMP_NUM_THREADS=2 "$python" "$here/train_seq2seq.py" --data recogs_v1 --precision fp32 --trim-vocab \
      --save-every $every --out runs/$run --resume &  # not by `train`, so that $! is Python itself
    trap 'kill $! 2>/dev/null || true' EXIT
    for step in $(seq $every $every $last); do  # keep each checkpoint's weights, before the next replaces them
      until [ -f runs/$run/snapshot-$step.safetensors ]; do
        kill -0 $!  # this fails if training has ended
        ln runs/$run/{unfinished,snapshot}-$step.safetensors 2>/dev/null || sleep 1
      done
    done
    kill $!
    wait $! || true
    trap - EXIT  # its process number may be reused
  fi
  curve $run --number-ratio --fresh-variables --no-shared-piece
  for way in --sample "--sample --top-p 0.9"; do evaluate $run $way --split test --limit 200 --step $last; done
  paper_rows $run --step $last
}

# short_split NAME NUMBERS...: the rows of at most six words and marks. Given numbers, variables are renamed from those.
short_split() {
  [ -f "data/$1/train.tsv" ] || PYTHONPATH=$here "$python" - "$@" <<'END'
import random
import re
import sys
from pathlib import Path

import cli, data, reader

folder, numbers, rng = Path("data", sys.argv[1]), sys.argv[2:], random.Random(0)


def renamed(row):
    old = sorted(set(re.findall(r"\d+", row.lf)))
    new = dict(zip(old, rng.sample(numbers, len(old))))
    return row._replace(lf=re.sub(r"\d+", lambda number: new[number[0]], row.lf))


folder.mkdir(parents=True, exist_ok=True)
for split in ("dev", "test", "train"):
    rows = [row for row in data.find("recogs_v1", "").rows(split) if len(row.sentence.split()) <= 6]
    cli.write_text(folder / f"{split}.tsv", reader.tsv([renamed(row) for row in rows] if numbers else rows))
END
}

# short_run NAME STEPS: T5-small on that split, decoded in each way
short_run() {
  local run=small-verbatim-$1 way
  train $run --data data/$1 --trim-vocab --batch-size 16 --lr 5e-4 --dropout 0 --patience 0 --like-lengths \
    --max-steps $2 --snapshots
  for way in --number-ratio --fresh-variables --no-shared-piece --sample "--sample --top-p 0.9"; do
    evaluate $run $way --split test --limit 200
  done
  curve $run --number-ratio --fresh-variables --no-shared-piece
}

# Does greedy decoding work once T5 has learnt to give a new thing an unused number? Short rows get there sooner.
# It does if the ratio falls, and greedy decoding passes the paper's 31 at each of the last three checks.
short_rows() {
  short_split short
  short_run short 5000
}

# The same test, with ten numbers in place of 60, so that the rule saves more loss. Four still share their first token.
ten_numbers() {
  short_split ten-numbers 0 1 2 3 4 5 6 57 58 59
  short_run ten-numbers 2000
}

large() {
  for size in small base large; do
    train $size-tagger-250 --size $size --head tagger --max-steps 250 --precision $bf16
    score $size-tagger-250 --limit 100
    score $size-tagger-250 --split test --limit 300
  done
}

pretraining() {
  parser small-canonical-unsampled --target canonical --max-steps 276
  parser small-canonical-random --target canonical --init random --batch-size 32 --max-steps 276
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
  parser small-canonical-slog --data slog --target canonical --max-steps 434
  train small-tagger-slog --data slog --head tagger --max-steps 947
  evaluate small-tagger-slog --limit 100
  evaluate small-tagger-slog --split test --limit 300
}

strings() {
  train small-verbatim-cogs_variable_free --data cogs_variable_free --trim-vocab --max-steps 330
  evaluate small-verbatim-cogs_variable_free --limit 50
  evaluate small-verbatim-cogs_variable_free --split test --limit 300
}

tagger() {
  local steps=(1575 1746 1673)
  for seed in $seeds; do
    OMP_NUM_THREADS=2 headline small-tagger-seed$seed --head tagger --max-steps ${steps[seed]} --seed $seed
  done
}

frames() { OMP_NUM_THREADS=2 headline small-frames --target frames --max-steps 1251; }
canonical() { OMP_NUM_THREADS=2 parser small-canonical --target canonical --max-steps 874; }
nonce() { OMP_NUM_THREADS=2 parser small-tagger-nonce --head tagger --max-steps 1876 --nonce; }
recogs_v2() { OMP_NUM_THREADS=2 parser small-tagger-recogs_v2 --head tagger --max-steps 1817 --data recogs_v2; }
cogs() { OMP_NUM_THREADS=2 parser small-tagger-cogs --head tagger --max-steps 2079 --data cogs; }
verbatim() { table4; }  # another name for it
base() { large; }       # likewise

scratch() {  # wants a GPU
  for seed in $seeds; do
    parser small-tagger-random-seed$seed --head tagger --init random --seed $seed --precision auto
    parser small-frames-random-seed$seed --target frames --init random --seed $seed --precision auto
    parser tiny-tagger-seed$seed --head tagger --size tiny --seed $seed --precision auto
  done
}

cue_based() {
  for seed in $seeds; do parser cbr-tagger-seed$seed --arch cbr --head tagger --seed $seed; done
  for way in uniform none; do parser cbr-tagger-$way-seed0 --arch cbr --head tagger --attention $way; done
}

# geo_run SPLIT TARGET SEED
geo_run() {
  train small-$2-geo_$1-seed$3 --data "$geo/geo_$1" --allow-overlap --target $2 --seed $3
  evaluate small-$2-geo_$1-seed$3
}

geo() {
  [ -n "$geo" ] || { echo "GeoQuery is left out: GEO does not name its folder" >&2; return; }
  for seed in $seeds; do
    for name in standard tmcd; do geo_run $name canonical $seed; done
  done
  for name in template length; do geo_run $name canonical 0; done
  geo_run standard verbatim 0
}

# link FOLDER: a language model's surprisal, against the verdicts of two parsers that still err
link() {
  local run
  train small-frames-12 --target frames --max-steps 314
  evaluate small-frames-12 --split test --limit 300 --unconstrained
  train cbr-tagger-none-seed0 --arch cbr --head tagger --attention none
  for run in small-frames-12 cbr-tagger-none-seed0; do
    evaluate $run --limit 50 --unconstrained
    "$python" "$here/surprisal.py" --run "runs/$1" --verdicts runs/$run/predictions-gen-limit*-unconstrained.tsv
  done
}

mlm() {
  for seed in $seeds; do
    train_lm --recipe paper converged pretrained shifted --seed $seed
    link mlm-converged-cogs-seed$seed
  done
}

left_to_right() {
  for name in distilbert/distilgpt2 openai-community/gpt2 HuggingFaceTB/SmolLM2-135M; do  # the last needs transformers
    train_lm --arch gpt2 --model $name
    link mlm-${name#*/}-cogs-seed0
  done
  for seed in $seeds; do train_lm --arch cbr --seed $seed; done
}

ablations() { for flag in "--attention none" "--attention uniform" "--alpha 0"; do train_lm --arch cbr $flag; done; }

fair() {
  split fair --fair
  train grammar-fair --arch grammar --data data/fair
  evaluate grammar-fair
  train small-tagger-fair --data data/fair --head tagger --max-steps 500
  score small-tagger-fair
}

# baseline ARCH DATA FLAGS...: one of Wu et al.'s models, in small batches, so that it learns in few epochs
baseline() {
  train $1-$2 --arch $1 --data $2 --batch-size 32 --like-lengths "${@:3}"
  evaluate $1-$2 --limit 100
  evaluate $1-$2 --split test
}

baselines() {
  baseline transformer cogs --lr 1e-3 --max-steps 13590
  baseline lstm cogs --lr 2e-3 --max-steps 3775
}

recogs_baselines() {
  local run=transformer-recogs_v1 way
  baseline transformer recogs_v1 --lr 5e-4 --max-steps 20000 --snapshots
  evaluate $run --fresh-variables --limit 100
  evaluate $run --fresh-variables --split test
  for way in --number-ratio --fresh-variables; do evaluate $run $way --split test --limit 200; done
  curve $run --number-ratio --fresh-variables
}

exposure() {
  local tiny="--size tiny --target frames --batch-size 32 --patience 0" steps=500 new_seeds="3 4 5 6 7 8 9 10" name sides=()
  [ -z "${QUICK:-}" ] || steps=2 new_seeds=3
  split exposure --exposure 20000
  for seed in $seeds; do
    train unexposed-seed$seed $tiny --seed $seed --max-steps 2000
    score unexposed-seed$seed --limit 100
  done
  for seed in $seeds $new_seeds; do
    for name in exposure exposure-familiar; do
      train $name-seed$seed $tiny --seed $seed --max-steps 1500 --expose data/exposure/$name.txt --expose-steps $steps
      evaluate $name-seed$seed --limit 100
      [ $seed -gt 2 ] || evaluate $name-seed$seed --limit 100 --unconstrained
    done
  done
  # The test is on the new seeds alone: for subject PPs, the interval must lie above 0.
  for name in exposure-familiar exposure; do sides+=("$(printf "runs/$name-seed%s\n" $new_seeds | paste -sd,)"); done
  "$python" "$here/report.py" --compare "${sides[@]}" --evaluation $gen_sample
}

sampled() {
  local recipe="--target canonical --batch-size 16 --lr 5e-4 --max-steps 2200"
  split sampled --sample 30000
  parser small-canonical-sampled-2200 $recipe --data data/sampled
  parser small-canonical-unsampled-2200 $recipe
  "$python" "$here/report.py" --compare runs/small-canonical-{unsampled,sampled}-2200 --evaluation $gen_sample
}

for part in "$@"; do
  [[ " $parts first_tenth verbatim base " == *" $part "* ]] || { echo "error: no part '$part'; there are $parts" >&2; exit 1; }
done
for part in ${*:-$parts}; do $part; done
"$python" "$here/report.py" runs
