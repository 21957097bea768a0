"""Time RePlay's SASRec with its Parquet loader and Lightning, after a warmup and without validation.

It is then evaluated in a plain loop, which is faster than RePlay's metrics.
"""

import json
import sys
import time

import lightning
import torch
from measurement import TRAINER_OPTIONS, ThroughputMixin, get_peak_memory_mb
from replay.data import FeatureHint, FeatureSource, FeatureType
from replay.data.nn import ParquetDataset, ParquetModule, TensorFeatureInfo, TensorFeatureSource, TensorSchema
from replay.nn.lightning import LightningModule
from replay.nn.loss import CESampled
from replay.nn.sequential import SasRec
from replay.nn.transform import UniformNegativeSamplingTransform
from replay.nn.transform.template import make_default_sasrec_transforms

BATCH_SIZE = 128
EMBEDDING_DIM = 64
WINDOW = 50
WARMUP_STEP_COUNT = 3

job = json.loads(sys.argv[1])
item_count = job["item_count"]  # also the padding index
negative_count = job.get("negative_count")
torch.set_num_threads(1)
torch.set_num_interop_threads(1)
lightning.seed_everything(0)


class ThroughputCallback(ThroughputMixin, lightning.Callback):
    def count_labels(self, batch):
        return int(batch["target_padding_mask"].sum())


def evaluate_model(model):
    """Return the throughput and the NDCG@10 of ranking the validation cases."""
    start_time = time.process_time()
    columns = {"item_id": {"shape": WINDOW, "padding": item_count}, "label": {}}
    ndcg_batches = []
    with torch.inference_mode():
        for batch in ParquetDataset(job["cases_file"], columns, 1 << 16, BATCH_SIZE):
            logits = model.eval()({"item_id": batch["item_id"]}, batch["item_id_mask"])["logits"]
            is_hit = logits.topk(10).indices == batch["label"][:, None]
            ndcg_batches.append((is_hit / torch.arange(2, 12).log2()).sum(1))
    ndcg = torch.cat(ndcg_batches)
    return {"cases_per_second": len(ndcg) / (time.process_time() - start_time), "ndcg": ndcg.mean().item()}


item_feature = TensorFeatureInfo(
    "item_id",
    is_seq=True,
    feature_type=FeatureType.CATEGORICAL,
    embedding_dim=EMBEDDING_DIM,
    padding_value=item_count,
    cardinality=item_count,
    feature_hint=FeatureHint.ITEM_ID,
    feature_sources=[TensorFeatureSource(FeatureSource.INTERACTIONS, "item_id")],
)
schema = TensorSchema([item_feature])
model = SasRec.from_params(
    schema,
    embedding_dim=EMBEDDING_DIM,
    num_heads=1,
    num_blocks=2,
    max_sequence_length=WINDOW,
    dropout=0.2,
    hidden_dim=EMBEDDING_DIM,
)
transforms = make_default_sasrec_transforms(schema)
if negative_count:
    model = SasRec(model.body, CESampled())
    transforms["train"].append(UniformNegativeSamplingTransform(item_count, negative_count))
data_module = ParquetModule(
    batch_size=BATCH_SIZE,
    metadata={"train": {"item_id": {"shape": WINDOW + 1, "padding": item_count}}},
    transforms=transforms,
    train_path=job["sequences_file"],
)

if "epoch_count" in job:
    limits = {"max_epochs": job["epoch_count"]}
else:
    limits = {"max_steps": WARMUP_STEP_COUNT + job["step_count"]}
callback = ThroughputCallback(WARMUP_STEP_COUNT)
trainer = lightning.Trainer(limit_val_batches=0, callbacks=[callback], **limits, **TRAINER_OPTIONS)
trainer.fit(LightningModule(model), datamodule=data_module)
metrics = {
    "targets_per_second": callback.label_count / callback.seconds,
    "targets_per_step": round(callback.label_count / callback.step_count),
    "seconds": callback.seconds,
    "peak_memory_mb": get_peak_memory_mb(),
}
if not negative_count:
    metrics |= evaluate_model(model)
print(json.dumps(metrics))
