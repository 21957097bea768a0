#!/usr/bin/env bash
# Runs the pipeline on the full Yoochoose log. RAW is a directory with the clicks and the buys.
# The category S determines the domains.
# shellcheck source=cluster/deploy/pipeline.sh
source "$(dirname "$0")/pipeline.sh"

prepare_dataset bar rec15 full
prepare_dataset bar-paper rec15 bar
prepare_dataset ds-hrnn rec15 ds-hrnn
train_and_evaluate bar sasrec+bar batch=8192 patience=2
train_and_evaluate ds-hrnn ds-hrnn batch=8192 patience=2
run_sweep bar-paper bar-main
run_sweep ds-hrnn ds-hrnn-main
write_report
