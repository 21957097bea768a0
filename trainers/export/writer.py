"""Writing the files of an export. docs/export.md describes them."""

import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from footfall_core.errors import SettingsError
from footfall_core.storage.path import StoragePath
from trainers.data.jagged import NO_TIME
from trainers.distributed import DistributedContext
from trainers.export.onnx_encoder import OnnxEncoder
from trainers.export.publishing import (
    ENCODER_FILENAME,
    EXPORT_KIND,
    IDS_FILENAME,
    RECORD_FILENAME,
    VECTORS_FILENAME,
    publish_export,
    require_replaceable,
)
from trainers.inference.loading import load_ranker
from trainers.inference.scorer import ModelScorer
from trainers.models.base import INPUT_TABLE
from trainers.runs.run import Run

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1


def export_run(run: Run, output_directory: StoragePath) -> None:
    """Write the export to a local temporary directory, then publish it at `output_directory`."""
    _require_exportable(run)
    require_replaceable(output_directory)
    (scorer,) = load_ranker(run, DistributedContext.single_process("cpu"), memory_mapped=True).scorers
    assert isinstance(scorer, ModelScorer)
    with tempfile.TemporaryDirectory(prefix="footfall-") as temporary_directory:
        directory = Path(temporary_directory)
        _write_encoder(scorer, directory / ENCODER_FILENAME)
        _write_ids(run, directory / IDS_FILENAME)
        _write_item_embeddings(scorer, directory / VECTORS_FILENAME)
        _write_record(run, scorer, directory / RECORD_FILENAME)
        publish_export(directory, output_directory.with_retries())
    logger.info(f"Wrote the encoder and {run.catalog.item_count:,} item embeddings to {output_directory}")


def _require_exportable(run: Run) -> None:
    """Raise before any weights are read."""
    models = run.spec.build_untrained(run.settings, run.catalog)
    if run.spec.per_domain or not models or not models[0].supports_export:
        raise SettingsError(
            f"{run.record.model} cannot be exported: an export needs a single causal network, "
            "such as footfall, sasrec+bar or ds-hrnn."
        )


def _write_encoder(scorer: ModelScorer, file: Path) -> None:
    input_table = torch.cat([shard for _, shard in scorer.tables[INPUT_TABLE].iter_shards()])
    OnnxEncoder(scorer.model, input_table, scorer.window).save(file)


def _write_ids(run: Run, file: Path) -> None:
    item_indices = np.arange(run.record.dataset.counts.items)
    columns = {"id": run.catalog.to_ids(item_indices), "row": run.catalog.to_embedding_indices(item_indices)}
    pq.write_table(pa.table(columns), file)


def _write_item_embeddings(scorer: ModelScorer, file: Path) -> None:
    catalog = scorer.catalog
    embedding_dim = scorer.model.table_dims[scorer.model.output_table]
    schema = pa.schema(
        {
            "id": pa.string(),
            "row": pa.int64(),
            "domain": pa.string(),
            "popularity": pa.float64(),
            "vector": pa.list_(pa.float32(), embedding_dim),
        }
    )
    with pq.ParquetWriter(file, schema, use_dictionary=["domain"]) as writer:
        for start, embeddings in scorer.table.iter_shards(0, catalog.item_count):
            embedding_indices = np.arange(start, start + len(embeddings))
            columns = [
                catalog.to_ids(catalog.to_item_indices(embedding_indices)),
                embedding_indices,
                pa.array(catalog.domains).take(catalog.get_embedding_domains(embedding_indices)),
                catalog.popularity[embedding_indices],
                pa.FixedSizeListArray.from_arrays(embeddings.numpy().ravel(), embedding_dim),
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _write_record(run: Run, scorer: ModelScorer, file: Path) -> None:
    behavior_names = run.catalog.behaviors
    record = {
        "kind": EXPORT_KIND,
        "complete": True,
        "format_version": _FORMAT_VERSION,
        "model": run.record.model,
        "behaviors": {behavior_names[index]: index for index in sorted(scorer.model.behaviors.tolist())},
        "target": behavior_names[run.catalog.target_behavior],
        "no_time": NO_TIME,
        "scores_domains_apart": bool(scorer.domains),
    }
    file.write_text(json.dumps(record, indent=1))
