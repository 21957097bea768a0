"""Time one of RecBole's sequential models with RecBole's loader and trainer, for a fixed step count."""

import itertools
import json
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from measurement import get_peak_memory_mb
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer

BATCH_SIZE = 128
WARMUP_STEP_COUNT = 3
COMMON_SETTINGS = {
    "data_path": "atomic",
    "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
    "MAX_ITEM_LIST_LENGTH": 50,
    "train_batch_size": BATCH_SIZE,
    "eval_batch_size": BATCH_SIZE,
    "embedding_size": 64,
    "loss_type": "CE",
    "train_neg_sample_args": None,
    "use_gpu": False,
}

job = json.loads(sys.argv.pop())  # removed, because RecBole also parses `sys.argv`
torch.set_num_threads(1)
Path("atomic/log").mkdir(parents=True, exist_ok=True)
events = pd.read_parquet(job["sequences_file"]).explode("item_id").dropna().reset_index()
events.to_csv(
    "atomic/log/log.inter", sep="\t", header=["user_id:token", "item_id:token"], index_label="timestamp:float"
)
config = Config(job["model"], "log", config_dict=COMMON_SETTINGS | job["settings"])
train_loader, _, test_loader = data_preparation(config, create_dataset(config))
model = get_model(job["model"])(config, train_loader._dataset)
trainer = get_trainer(config["MODEL_TYPE"], job["model"])(config, model)

trainer._train_epoch(itertools.islice(train_loader, WARMUP_STEP_COUNT), 0)
start_time = time.process_time()
trainer._train_epoch(itertools.islice(train_loader, job["step_count"]), 1)
metrics = {
    "targets_per_second": BATCH_SIZE * job["step_count"] / (time.process_time() - start_time),
    "peak_memory_mb": get_peak_memory_mb(),
}
if job["model"] == "SASRec":
    start_time = time.process_time()
    trainer.evaluate(test_loader, load_best_model=False)
    metrics["cases_per_second"] = len(test_loader._dataset) / (time.process_time() - start_time)
print(json.dumps(metrics))
