"""Models, train modules and batches outside a run, for tests of their internals."""

import itertools

import numpy as np
import torch

from tests.helpers.logs import FORMAT_1, open_dataset
from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows, collate
from trainers.data.jagged import JaggedSequences
from trainers.distributed import DistributedContext
from trainers.models.registry import MODELS
from trainers.training.data_loading import create_data_loader
from trainers.training.train_module import TrainModule

TRAINABLE_MODELS = [name for name, spec in MODELS.items() if spec.build]
TABLE_KINDS = ["replicated", "sharded"]
CPU = DistributedContext.single_process("cpu")
# Every model trains on it, and it needs no Spark: 40 users, 2 behaviors, and 32 + 64 items in 2 domains.
STORED_DATASET = FORMAT_1 / "dataset"
# With these settings, the first step subtracts exactly the gradient from each weight.
UNIT_SGD = {"optimizer": "sgd", "learning_rate": 1, "table_learning_rate": 1}

_DEFAULT_SETTINGS = {"width": 8, "window": 8, "dropout": 0, "tables": "replicated"}


def build_model(name, dataset_directory, **overrides):
    """Return an initialized model and its settings. A per-domain model gives its last network."""
    spec = MODELS[name]
    settings = spec.settings_class.resolve(_DEFAULT_SETTINGS, overrides)
    catalog = ItemCatalog.from_dataset(open_dataset(dataset_directory))
    *_, build_network = spec.get_builders(settings, catalog).values()
    torch.manual_seed(0)
    return build_network(), settings


def create_train_module(name, dataset_directory, distributed=CPU, capture=None, **overrides):
    model, settings = build_model(name, dataset_directory, **overrides)
    return TrainModule(model, settings, distributed, capture=capture)


def iter_windows(train_module, dataset_directory):
    """Yield this rank's windows for each step of epoch 0, or None where it has none."""
    loader = create_data_loader(open_dataset(dataset_directory), train_module.model, train_module.settings)
    distributed = train_module.distributed
    return loader.iter_epoch(0, rank=distributed.rank, world_size=distributed.world_size)


def iter_batches(train_module, dataset_directory):
    """Yield this rank's host batch for each step of epoch 0."""
    for step, events in enumerate(iter_windows(train_module, dataset_directory)):
        yield train_module.collate(events, step)


def randomize_parameters(model):
    """Return `model` in float64 and in evaluation mode, with weights so large that every term matters."""
    for parameter in model.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model.eval()


def create_sequences(items, behaviors=None):
    """Convert lists of item indices, and of behavior indices that default to 0, to `JaggedSequences`."""
    item_column = np.fromiter(itertools.chain.from_iterable(items), int)
    behavior_column = np.zeros_like(item_column)
    if behaviors is not None:
        behavior_column = np.fromiter(itertools.chain.from_iterable(behaviors), int)
    lengths = np.array([len(sequence) for sequence in items])
    return JaggedSequences({"item": item_column, "behavior": behavior_column}, lengths)


def create_layout(lengths, query_indices=None):
    """Return the layout of windows of `lengths`. By default a query follows every event."""
    events = JaggedSequences({}, np.array(lengths))
    query_indices = np.arange(events.event_count) if query_indices is None else np.asarray(query_indices)
    return collate(Windows(events, query_indices, np.zeros_like(query_indices)), (), {}).layout


def compute_queries(model, table, sequences, target_behaviors, query_indices=None):
    """Return the model's queries after the events `query_indices`, or after every event."""
    events = model.transform_sequences(sequences)
    query_indices = np.arange(events.event_count) if query_indices is None else np.asarray(query_indices)
    batch = model.collate(Windows(events, query_indices, np.asarray(target_behaviors)))
    return model(table[events["embedding_index"]], batch)
