#!/usr/bin/env bash
# Runs the pipeline on the full Tmall log. RAW is user_log_format1.csv or its zip.
: "${DOMAINS:?Set DOMAINS to the URI of a CSV file with the columns category and domain}"
# shellcheck source=cluster/deploy/pipeline.sh
source "$(dirname "$0")/pipeline.sh"

prepare_dataset bar tmall full
prepare_dataset bar-paper tmall bar
prepare_dataset ds-hrnn tmall ds-hrnn domains.file="$DOMAINS"
train_and_evaluate bar sasrec+bar batch=8192 patience=2
train_and_evaluate ds-hrnn ds-hrnn batch=8192 patience=2
run_sweep bar-paper bar-main
run_sweep ds-hrnn ds-hrnn-main
write_report
