# shellcheck shell=bash
# The stages that each job script calls: from a raw log to evaluated BAR and DS-HRNN runs, sweeps and a report.
# See docs/cluster.md.
set -euo pipefail

: "${RAW:?Set RAW to the URI of the raw log}"
: "${OUT:?Set OUT to the URI of a directory for the datasets and runs}"
: "${SPARK_MASTER:?Set SPARK_MASTER, such as spark://HOST:7077}"
: "${RAY_ADDRESS:?Set RAY_ADDRESS to the job server, such as http://127.0.0.1:8265}"
read -ra spark_options <<<"${SPARK_OPTIONS:-}"
read -ra train_settings <<<"${TRAIN_SETTINGS:-}"
read -ra sweep_settings <<<"${SWEEP_SETTINGS:-}"
stage=${1:-all}
if [[ ! $stage =~ ^(all|prepare|train|sweep)$ ]]; then
  echo "Unknown stage $stage. Choose all, prepare, train or sweep." >&2
  exit 2
fi
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

prepare_dataset() { # NAME SOURCE RECIPE [SETTING...]
  [[ $stage =~ all|prepare ]] || return 0
  spark-submit --master "$SPARK_MASTER" "${spark_options[@]}" spark_jobs/prepare.py \
    "$RAW" --out "$OUT/$1-data" --source "$2" --recipe "$3" "${@:4}"
}

train_and_evaluate() { # NAME MODEL [SETTING...]
  [[ $stage =~ all|train ]] || return 0
  ray job submit --working-dir . -- python -m footfall train "$OUT/$1-data" --model "$2" --out "$OUT/$1-run" \
    --workers "${WORKERS:-4}" "${@:3}" "${train_settings[@]}"
  ray job submit --working-dir . -- python -m footfall evaluate "$OUT/$1-run" --cases "${CASES:-100000}"
}

run_sweep() { # NAME STUDY [SETTING...]
  [[ $stage =~ all|sweep ]] || return 0
  ray job submit --working-dir . -- python -m footfall sweep "$2" "$OUT/$1-data" --out "$OUT/sweep" \
    cases="${CASES:-100000}" "${@:3}" "${sweep_settings[@]}"
}

write_report() {
  [[ $stage =~ all|sweep ]] || return 0
  ray job submit --working-dir . -- python -m footfall report "$OUT/sweep" --out "$OUT/report.html"
}
