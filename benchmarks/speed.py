"""Time Footfall and its peers on the same workloads, on one thread. Each result is a median over rounds.

python -m benchmarks.speed [sasrec] [learning] [models] [own] [--rounds 3]
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.harness import Metrics, TableRow, create_parser
from benchmarks.runners import (
    WINDOW,
    count_sasrec_flops,
    count_trained_items,
    measure_footfall,
    measure_peak_flops,
    measure_peer,
)
from cluster.sweeps.labels import format_label
from footfall_core.text_table import format_table

Table = list[TableRow]
MetricsBySystem = dict[str, Metrics]

RECBOLE_SETTINGS = {
    "SASRec": {"n_heads": 1, "inner_size": 64, "hidden_dropout_prob": 0.2, "attn_dropout_prob": 0.2},
    "GRU4Rec": {"hidden_size": 64},
    "NextItNet": {"block_num": 3, "dilations": [1, 2]},
    "SRGNN": {},
}
# RecBole's Caser has a filter for each of 50 heights, so it is not comparable. Its SRGNN substitutes for it.
RECBOLE_COUNTERPARTS = {"gru4rec": "GRU4Rec", "nextitnet": "NextItNet", "srgnn": "SRGNN", "caser": "SRGNN"}
# The first matches the plain implementation's labels per step, and the second is Footfall's default.
DS_HRNN_BATCH_SIZES = (2048, 256)


def compare_sasrec_throughput(round_count: int) -> Iterator[Table]:
    training_table: Table = [
        ("training", "system", "targets/s", "Footfall's speedup", "peak MB", "of peak FLOP/s")
    ]
    ranking_table: Table = [("full ranking", "system", "cases/s", "Footfall's speedup")]
    for dataset_name, step_count, negative_count in (
        ("ml-1m", 30, None),
        ("ub-shaped", 5, None),
        ("ub-shaped", 40, 256),
    ):
        run_round = partial(_run_sasrec_round, dataset_name, step_count, negative_count)
        metrics_by_system = _compute_medians(run_round, round_count)
        footfall_metrics = metrics_by_system["Footfall"]
        peak_flops = footfall_metrics["peak_flops"]
        candidate_count = negative_count or count_trained_items(dataset_name)
        workload = f"{dataset_name}, {candidate_count:,} {'negatives' if negative_count else 'items'}"
        for system, metrics in metrics_by_system.items():
            throughput = metrics["targets_per_second"]
            speedup = _format_ratio(footfall_metrics, metrics)
            utilization = throughput * count_sasrec_flops(candidate_count) / peak_flops
            memory_mb = round(metrics["peak_memory_mb"])
            training_table.append(
                (workload, system, round(throughput), speedup, memory_mb, f"{utilization:.0%}")
            )
            if not negative_count:
                speedup = _format_ratio(footfall_metrics, metrics, "cases_per_second")
                ranking_table.append((dataset_name, system, round(metrics["cases_per_second"]), speedup))
    yield training_table
    yield ranking_table
    yield [("peak GFLOP/s", round(peak_flops / 1e9))]


def compare_time_to_accuracy(_round_count: int) -> Iterator[Table]:
    """Run one round. Footfall's times include validation and checkpoints."""
    replay_epoch_count = 20
    replay_metrics = measure_peer("replay", "ml-1m", epoch_count=replay_epoch_count)
    table: Table = [
        ("ml-1m", "epochs", "validation NDCG@10", "CPU seconds", "Footfall's speedup"),
        ("RePlay", replay_epoch_count, replay_metrics["ndcg"], round(replay_metrics["seconds"]), ""),
    ]
    for model, settings in (
        ("footfall", {}),
        ("sasrec", {}),
        ("sasrec", {"learning_rate": 0.004, "averaging": 0.5}),
    ):
        metrics = measure_footfall("ml-1m", model, settings, target_ndcg=replay_metrics["ndcg"])
        label = format_label(model, settings)
        speedup = _format_ratio(replay_metrics, metrics, "seconds")
        table.append((label, metrics["epoch_count"], metrics["ndcg"], round(metrics["seconds"]), speedup))
    yield table


def compare_model_throughput(round_count: int) -> Iterator[Table]:
    metrics_by_system = _compute_medians(_run_model_round, round_count)
    pairs = [(model, f"RecBole's {counterpart}") for model, counterpart in RECBOLE_COUNTERPARTS.items()]
    pairs += [(f"ds-hrnn batch={batch_size}", "plain PyTorch") for batch_size in DS_HRNN_BATCH_SIZES]
    table: Table = [("model", "peer", "peer's targets/s", "Footfall's", "speedup")]
    for model, peer in pairs:
        metrics = metrics_by_system[model]
        peer_metrics = metrics_by_system[peer]
        throughputs = (round(peer_metrics["targets_per_second"]), round(metrics["targets_per_second"]))
        table.append((model, peer, *throughputs, _format_ratio(metrics, peer_metrics)))
    yield table


def compare_footfall_configurations(round_count: int) -> Iterator[Table]:
    """Compare two threads and the larger models with `sasrec` on one thread. It requires two idle cores."""
    table: Table = [("log", "sasrec's targets/s", "on two threads", "sasrec+bar", "footfall")]
    for dataset_name in ("ml-1m-bar", "ub-shaped-behaviors"):
        metrics = _compute_medians(partial(_run_configuration_round, dataset_name), round_count)
        ratios = (
            _format_ratio(metrics["sasrec threads=2"], metrics["sasrec"], "targets_per_wall_second"),
            _format_ratio(metrics["sasrec+bar"], metrics["sasrec"]),
            _format_ratio(metrics["footfall"], metrics["sasrec window=100"]),
        )
        table.append((dataset_name, round(metrics["sasrec"]["targets_per_second"]), *ratios))
    yield table


def _run_sasrec_round(dataset_name: str, step_count: int, negative_count: int | None) -> MetricsBySystem:
    measure = partial(measure_peer, dataset_name=dataset_name, negative_count=negative_count)
    peer_metrics = {
        "RePlay": measure("replay", step_count=step_count),
        "RecTools": measure("rectools", step_count=max(step_count // 4, 3)),
    }
    settings: dict[str, Any] = {"minutes": 0.2, "batch": peer_metrics["RePlay"]["targets_per_step"]}
    if negative_count:
        settings |= {"tables": "sharded", "negatives": negative_count}
    else:
        peer_metrics["RecBole"] = _measure_recbole("SASRec", dataset_name, WINDOW + 1, step_count=15)
    metrics = measure_footfall(dataset_name, "sasrec", settings, evaluate=not negative_count)
    return {"Footfall": metrics | {"peak_flops": measure_peak_flops()}, **peer_metrics}


def _run_model_round() -> MetricsBySystem:
    settings = {"minutes": 0.1}
    metrics = {}
    for counterpart in sorted(set(RECBOLE_COUNTERPARTS.values())):
        metrics[f"RecBole's {counterpart}"] = _measure_recbole(counterpart, "ml-100k", 10_000, step_count=25)
    for model in RECBOLE_COUNTERPARTS:
        metrics[model] = measure_footfall("ml-100k", model, settings)
    metrics["plain PyTorch"] = measure_peer("plain", "yoochoose")
    for batch_size in DS_HRNN_BATCH_SIZES:
        batch_settings = settings | {"batch": batch_size}
        metrics[f"ds-hrnn batch={batch_size}"] = measure_footfall("yoochoose", "ds-hrnn", batch_settings)
    return metrics


def _run_configuration_round(dataset_name: str) -> MetricsBySystem:
    settings = {"minutes": 0.1, "validation_cases": 100}
    return {
        "sasrec": measure_footfall(dataset_name, "sasrec", settings),
        "sasrec threads=2": measure_footfall(dataset_name, "sasrec", settings, thread_count=2),
        "sasrec+bar": measure_footfall(dataset_name, "sasrec+bar", settings),
        "sasrec window=100": measure_footfall(dataset_name, "sasrec", settings | {"window": 100}),
        "footfall": measure_footfall(dataset_name, "footfall", settings),  # whose default window is 100
    }


def _measure_recbole(model: str, dataset_name: str, max_length: int, step_count: int) -> Metrics:
    settings = RECBOLE_SETTINGS[model]
    return measure_peer(
        "recbole", dataset_name, max_length, model=model, settings=settings, step_count=step_count
    )


def _compute_medians(run_round: Callable[[], MetricsBySystem], round_count: int) -> MetricsBySystem:
    """Return the median of each metric. A round runs every system once, so that load affects all alike."""
    rounds = [run_round() for _ in range(round_count)]
    return {
        system: {name: median(results[system][name] for results in rounds) for name in metrics}
        for system, metrics in rounds[0].items()
    }


def _format_ratio(numerator: Metrics, denominator: Metrics, metric_name: str = "targets_per_second") -> str:
    if numerator is denominator:
        return ""
    return f"{numerator[metric_name] / denominator[metric_name]:.2f}x"


BENCHMARKS = {
    "sasrec": compare_sasrec_throughput,
    "learning": compare_time_to_accuracy,
    "models": compare_model_throughput,
    "own": compare_footfall_configurations,
}


def main() -> None:
    parser = create_parser(__doc__, BENCHMARKS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.names or BENCHMARKS:
        for table in BENCHMARKS[name](arguments.rounds):
            print(format_table(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
