"""Time `fit` of RecTools' SASRec after a warmup, and then its `recommend`."""

import json
import sys
import time

import pandas as pd
import pytorch_lightning as lightning
import torch
from measurement import TRAINER_OPTIONS, ThroughputMixin, get_peak_memory_mb
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

WARMUP_STEP_COUNT = 2

job = json.loads(sys.argv[1])
negative_count = job.get("negative_count")
torch.set_num_threads(1)


class ThroughputCallback(ThroughputMixin, lightning.Callback):
    def count_labels(self, batch):
        return int((batch["y"] != 0).sum())


def create_trainer():
    return lightning.Trainer(
        max_steps=WARMUP_STEP_COUNT + job["step_count"],
        callbacks=[ThroughputCallback(WARMUP_STEP_COUNT)],
        **TRAINER_OPTIONS,
    )


sequences = pd.read_parquet(job["sequences_file"])
events = sequences.explode("item_id").dropna().astype(int).reset_index(names="user_id")
dataset = Dataset.construct(events.assign(weight=1, datetime=events.index))
loss_options = {"loss": "sampled_softmax", "n_negatives": negative_count} if negative_count else {}
model = SASRecModel(
    n_heads=1,
    n_factors=64,
    session_max_len=50,
    item_net_block_types=(IdEmbeddingsItemNet,),
    get_trainer_func=create_trainer,
    recommend_batch_size=128,
    **loss_options,
).fit(dataset)
callback = model.fit_trainer.callbacks[0]
metrics = {
    "targets_per_second": callback.label_count / callback.seconds,
    "peak_memory_mb": get_peak_memory_mb(),
}
if not negative_count:
    user_ids = events["user_id"].unique()
    start_time = time.process_time()
    model.recommend(user_ids, dataset, k=10, filter_viewed=False)
    metrics["cases_per_second"] = len(user_ids) / (time.process_time() - start_time)
print(json.dumps(metrics))
