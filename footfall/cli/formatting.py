"""Formats the results of the commands for a terminal."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from footfall.reports.metrics import format_metric_table, list_metric_rows
from footfall_core.text_table import format_table

if TYPE_CHECKING:
    from footfall import results

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_VALIDATION_METRICS = ("hr@10", "ndcg@10", "mrr", "new-item score")


def format_user_events(result: results.UserEvents) -> str:
    rows = [
        (_format_timestamp(event["time"]), event["behavior"], event["item"], str(event["session"]))
        for event in result["events"]
    ]
    return format_table([("time", "behavior", "item", "session"), *rows], align_right=False)


def _format_timestamp(milliseconds: int | None) -> str:
    if milliseconds is None:
        return "-"
    return (_UNIX_EPOCH + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds")


def format_training_summary(summary: results.RunSummary) -> str:
    lines = [f"{summary['model']} is ready in {summary['run']}"]
    for network in summary["networks"].values():
        prefix = "" if network["domain"] is None else f"{network['domain']}: "
        if network["divergence"]:
            lines.append(
                f"{prefix}training diverged ({network['divergence']}), so the run serves epoch "
                f"{network['best_epoch']}. A lower learning_rate may train further."
            )
        if summary["final"]:
            lines.append(f"{prefix}{network['steps']:,} steps, up to epoch {network['epochs']}")
        else:
            lines.append(prefix + _format_best_epoch(network))
    if summary["networks"]:
        lines.append(f"protocol: {summary['protocol']}")
    return "\n".join(lines)


def _format_best_epoch(network: results.NetworkSummary) -> str:
    text = f"best epoch {network['best_epoch']} of {network['epochs']}"
    if not network["converged"] and not network["divergence"]:
        text += " (stopped by a limit, so not converged)"
    text += ": validation"
    if network["sampled_cases"]:
        text += f" (a sample of {network['sampled_cases']:,} cases)"
    metrics = network["validation"]
    values = ", ".join(f"{name} {metrics[name]:.4f}" for name in _VALIDATION_METRICS if name in metrics)
    return f"{text} {values}"


def format_evaluation(result: results.EvaluationResult) -> str:
    lines = [
        format_metric_table(f"{result['model']} on {result['split']}", list_metric_rows(result)),
        f"coverage@10: {result['metrics']['coverage@10']:.4f} of the candidates",
    ]
    if "window_mode" in result:
        lines.append(f"trained with {result['window_mode']} windows")
    lines.append(f"protocol: {result['protocol']}")
    return "\n".join(lines)


def format_trial_listing(result: results.DryRunResult) -> str:
    trials = result["trials"]
    rows = [
        (trial["dataset"], trial["trial"], trial["run"], "done" if trial["done"] else "pending")
        for trial in trials
    ]
    table = format_table([("dataset", "trial", "run", ""), *rows], align_right=False)
    # Identical trials have one run. A trial whose settings are not selected yet has none.
    pending_keys = {trial["run"] or index for index, trial in enumerate(trials) if not trial["done"]}
    return f"{table}\n\n{len(pending_keys)} trials pending"


def format_check_result(result: results.ClusterCheckResult) -> str:
    rows = [("", "check", "difference", "limit")]
    for outcome in result["checks"]:
        status = "ok" if outcome["passed"] else "FAILED"
        rows.append((status, outcome["check"], f"{outcome['difference']:.2g}", f"{outcome['limit']:.2g}"))
    throughput = result["storage_megabytes_per_second"]
    return (
        f"{format_table(rows, align_right=False)}\n\n"
        f"workers: {result['workers']}, on {', '.join(result['devices'])}\n"
        f"the slowest wrote {throughput['write']:,.0f} MB/s and read {throughput['read']:,.0f} MB/s"
    )
