#!/usr/bin/env bash
# The whole Taobao User Behavior log. RAW is UserBehavior.csv or its zip.
: "${DOMAINS:?Set DOMAINS to the URI of a CSV file with the columns category and domain}"
# shellcheck source=cluster/deploy/mission.sh
source "$(dirname "$0")/mission.sh"

prepare bar ub full
prepare bar-paper ub bar
prepare ds-hrnn ub ds-hrnn domains.file="$DOMAINS"
train bar sasrec+bar batch=8192 patience=2
train ds-hrnn ds-hrnn batch=8192 patience=2
sweep bar-paper bar-main
sweep ds-hrnn ds-hrnn-main
report
