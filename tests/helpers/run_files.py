"""Helpers for tests that read or edit a run's files."""

import json


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_json(file):
    return json.loads(file.read_text())


def read_epochs(run_directory):
    """Return the records in the run's metrics.jsonl."""
    return [json.loads(line) for line in (run_directory / "metrics.jsonl").read_text().splitlines()]


def downgrade_run(run_directory):
    """Rewrite a run as it was stored before runs had ids, with a warm start recorded as free of leaks."""
    metadata_files = run_directory.glob("checkpoints/*/*/checkpoint.json")
    for file in (run_directory / "run.json", run_directory / "result.json", *metadata_files):
        record = read_json(file)
        record.pop("run_id", None)
        record.pop("trained_events", None)
        if origin := record.get("origin"):
            record["origin"] = {key: origin[key] for key in ("uri", "model", "settings", "seen_until")}
            record["origin"]["leaks"] = False
        file.write_text(json.dumps(record))
    for pattern in ("trained-events.safetensors", "checkpoints/*/*/files-*.json"):
        for file in list(run_directory.glob(pattern)):
            file.unlink()
