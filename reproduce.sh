#!/usr/bin/env bash
# Every run behind the tables, and then the report: about two days on a CPU, and a day more for `scratch` if there
# is no GPU. Each run has the steps, threads and precision of its record in results/. Started again, it goes on where it was.
#
#   ./reproduce.sh                 everything
#   ./reproduce.sh tagger mlm      only these parts
#   ./reproduce.sh curve           score each tenth that table4 has trained so far
#   BF16=fp32 ./reproduce.sh       on a processor without bf16, where emulating it is slow
#   GEO=DIR ./reproduce.sh geo     DIR holds GeoQuery's four splits: see docs/parsers.md
#   QUICK=1 ./reproduce.sh         two steps and a few rows of each, in quick/, to see that all of it runs
set -euo pipefail
python=${PYTHON:-python}
here=$(cd "$(dirname "$0")" && pwd)
parts="table4 precision grammar slog strings tagger frames canonical nonce recogs_v2 cogs scratch"
parts+=" mlm left_to_right t5 ablations large fair baselines recogs_baselines pretraining exposure sampled cue_based geo"
parts+=" prompted"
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
probe_lm() { "$python" "$here/train_mlm.py" --data cogs --precision fp32 --resume "$@" $few_probes; }
train_lm() { probe_lm "$@" $few_steps; }
nanocogs() { PYTHONPATH=$here "$python" -m nanocogs "$@"; }
split() { [ -f "data/$1/train.tsv" ] || nanocogs splits --data recogs_v1 --out "data/$1" "${@:2}"; }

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
  [ -f runs/challenge.tsv ] || nanocogs probes --challenge --data recogs_v1 --seed 1 --out runs/challenge.tsv
}

# headline FOLDER FLAGS...: a parser that is also scored on the rows that no design has seen
headline() {
  parser "$@"
  challenge
  score "$1" --skip 100
  score "$1" --gold runs/challenge.tsv
}

papers_categories="--category obj_pp_to_subj_pp --category cp_recursion --category pp_recursion"
papers_categories+=" --category subj_to_obj_proper --category prim_to_obj_proper --category prim_to_subj_proper"

# paper_rows FOLDER: Table 4's seven rows on 200 sentences each, and the other categories on 50
paper_rows() {
  evaluate "$1" --split test --limit 200
  evaluate "$1" --limit 50
  evaluate "$1" --limit 200 $papers_categories
  evaluate "$1" --no-shared-piece --split test --limit 200
}

# The step of each tenth that the four epochs have reached.
tenths() { ls runs/small-four-epochs | sed -n 's/^snapshot-\(.*\)\.safetensors$/\1/p' | sort -n; }

# 200 rows of test at each. It can be run while they train.
curve() {
  local step
  for step in $(tenths); do
    evaluate small-four-epochs --split test --limit 200 --number-ratio --step $step
  done
}

# figure_1 VERDICTS: like the paper's Figure 1, the first three numbers of each miss. How many are 0 or 59?
figure_1() {
  awk -F'\t' '
    function count(side, lf,   words, n, i, seen) {
      n = split(lf, words, " ")
      for (i = 1; i <= n && seen < 3; i++)
        if (words[i] ~ /^[0-9]+$/) { seen++; all[side]++; hits[side] += words[i] == 0 || words[i] == 59 }
    }
    NR > 1 && $6 != "" { count("gold", $2); count("outputs", $3) }
    END { for (side in all) print side ": " hits[side] " of " all[side] " numbers are 0 or 59" }
  ' "$1"
}

four_epochs() {
  local OMP_NUM_THREADS=2 run=small-four-epochs last
  train $run --trim-vocab --snapshots --precision $bf16
  curve
  evaluate $run $papers_categories
  evaluate $run --split test --verdicts runs/four-epochs-test.tsv
  figure_1 runs/four-epochs-test.tsv
  evaluate $run --split gen
  evaluate $run --split test --precision fp32  # rounding can decide between two nearly equal numbers
  evaluate $run --split test --no-shared-piece
  evaluate $run --split test --sample
  last=$(tenths | tail -1)  # the run keeps its best weights on dev, which need not be these
  evaluate $run --step $last --split test --verdicts runs/four-epochs-last-test.tsv
  figure_1 runs/four-epochs-last-test.tsv
  evaluate $run --step $last $papers_categories
}

table4() {
  four_epochs
  train base-verbatim-100 --size base --trim-vocab --max-steps 185 --precision $bf16
  paper_rows base-verbatim-100
}

precision() {
  for name in google-t5/t5-small google/flan-t5-small; do
    for bits in fp16 fp32; do
      train precision-${name#*/}-$bits --model $name --trim-vocab --batch-size 16 --max-steps 40 --precision $bits
    done
  done
}

large() {
  for size in small base large; do
    train $size-tagger-250 --size $size --head tagger --max-steps 250 --precision $bf16
    score $size-tagger-250 --limit 100
    score $size-tagger-250 --split test --limit 300
  done
}

pretraining() {
  parser small-canonical-unsampled --target canonical --trim-vocab --max-steps 276
  parser small-canonical-random --target canonical --trim-vocab --init random --batch-size 32 --max-steps 276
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
canonical() { OMP_NUM_THREADS=2 parser small-canonical --target canonical --trim-vocab --max-steps 874; }
nonce() { OMP_NUM_THREADS=2 parser small-tagger-nonce --head tagger --max-steps 1876 --nonce; }
recogs_v2() { OMP_NUM_THREADS=2 parser small-tagger-recogs_v2 --head tagger --max-steps 1817 --data recogs_v2; }
cogs() { OMP_NUM_THREADS=2 parser small-tagger-cogs --head tagger --max-steps 2079 --data cogs; }

scratch() {  # wants a GPU
  for seed in $seeds; do
    parser small-tagger-random-seed$seed --head tagger --init random --seed $seed --precision auto
    parser small-frames-random-seed$seed --target frames --init random --seed $seed --precision auto
  done
}

cue_based() {
  for seed in $seeds; do parser cbr-tagger-seed$seed --arch cbr --head tagger --seed $seed; done
  for way in uniform none; do parser cbr-tagger-$way-seed0 --arch cbr --head tagger --attention $way; done
}

# geo_run SPLIT TARGET SEED
geo_run() {
  train small-$2-geo_$1-seed$3 --data "$geo/geo_$1" --allow-overlap --target $2 --trim-vocab --seed $3
  evaluate small-$2-geo_$1-seed$3
}

geo() {
  [ -n "$geo" ] || { echo "GeoQuery is left out: GEO does not name its folder" >&2; return; }
  for seed in $seeds; do
    for name in standard tmcd; do geo_run $name canonical $seed; done
  done
  for name in template length; do geo_run $name canonical 0; done
}

# link FOLDER: a language model's surprisal, against the verdicts of two parsers that still err
link() {
  local run
  train small-frames-12 --target frames --max-steps 314
  evaluate small-frames-12 --split test --limit 300 --unconstrained
  train cbr-tagger-none-seed0 --arch cbr --head tagger --attention none
  for run in small-frames-12 cbr-tagger-none-seed0; do
    evaluate $run --limit 50 --unconstrained
    nanocogs surprisal --run "runs/$1" --verdicts runs/$run/predictions-gen-limit*-unconstrained.tsv
  done
}

mlm() {
  for seed in $seeds; do
    train_lm --recipe paper continued converged pretrained shifted --seed $seed
    link mlm-converged-cogs-seed$seed
  done
}

left_to_right() {
  for name in distilbert/distilgpt2 openai-community/gpt2 HuggingFaceTB/SmolLM2-135M; do  # the last needs transformers
    probe_lm --arch gpt2 --model $name
    link mlm-${name#*/}-cogs-seed0
  done
  for seed in $seeds; do train_lm --arch cbr --seed $seed; done
}

t5() { for size in small base; do probe_lm --arch t5 --model google-t5/t5-$size; done; }
ablations() { for flag in "--attention none" "--attention uniform" "--alpha 0"; do train_lm --arch cbr $flag; done; }

fair() {
  split fair --fair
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

recogs_baselines() { baseline transformer recogs_v1 --lr 5e-4 --max-steps 20000; }

exposure() {
  local tiny="--size tiny --target frames --batch-size 32 --patience 0" steps=500 new_seeds="3 4 5 6 7 8 9 10" name sides=()
  [ -z "${QUICK:-}" ] || steps=2 new_seeds=3
  split exposure --exposure 20000
  for seed in $seeds $new_seeds; do
    for name in exposure exposure-familiar; do
      train $name-seed$seed $tiny --seed $seed --max-steps 1500 --expose data/exposure/$name.txt --expose-steps $steps
      evaluate $name-seed$seed --limit 100
      [ $seed -gt 2 ] || evaluate $name-seed$seed --limit 100 --unconstrained
    done
  done
  # The test is on the new seeds alone: for subject PPs, the interval must lie above 0.
  for name in exposure-familiar exposure; do sides+=("$(printf "runs/$name-seed%s\n" $new_seeds | paste -sd,)"); done
  nanocogs report --compare "${sides[@]}" --evaluation $gen_sample
}

sampled() {
  local recipe="--target canonical --trim-vocab --batch-size 16 --lr 5e-4 --max-steps 2200"
  split sampled --sample 30000
  parser small-canonical-sampled-2200 $recipe --data data/sampled
  parser small-canonical-unsampled-2200 $recipe
  nanocogs report --compare runs/small-canonical-{unsampled,sampled}-2200 --evaluation $gen_sample
}

# A prompted model beside a fine-tuned one, on the same rows. It needs transformers.
prompted() {
  local sample name examples
  train small-verbatim-300 --trim-vocab --max-steps 300 --precision $bf16
  for sample in "test --limit 20" "gen --limit 2"; do
    evaluate small-verbatim-300 --split $sample
    for examples in random cover; do
      name=smollm2-$examples-${sample%% *}
      nanocogs prompt --data recogs_v1 --split $sample --shots 8 --examples $examples --out prompts/$name.jsonl \
        --model HuggingFaceTB/SmolLM2-135M-Instruct --max-length 256 --precision $bf16 $few_rows
      "$python" "$here/evaluate.py" --predictions prompts/$name.jsonl --json > runs/$name.json
      nanocogs report --compare prompts/$name.jsonl runs/small-verbatim-300 --out report/$name
    done
  done
}

for part in "$@"; do
  [[ " $parts curve " == *" $part "* ]] || { echo "error: no part '$part'; there are $parts" >&2; exit 1; }
done
for part in ${*:-$parts}; do $part; done
nanocogs report runs
