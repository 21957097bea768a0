"""A batch is a pytree of tensors."""

import pytest
import torch
from torch.utils import _pytree as pytree

from tests.helpers.models import (
    CPU,
    STORED_DATASET,
    TABLE_KINDS,
    TRAINABLE_MODELS,
    create_train_module,
    iter_batches,
)


@pytest.mark.parametrize("tables", TABLE_KINDS)
@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_batch_has_no_numpy_values(model_name, tables):
    train_module = create_train_module(model_name, STORED_DATASET, tables=tables, batch=40, lanes=1)
    unlabeled_batch = train_module.collate(None, 0)
    for batch in (next(iter_batches(train_module, STORED_DATASET)), unlabeled_batch):
        # An unregistered container would be a leaf, so its arrays cannot pass unnoticed.
        leaf_types = {type(leaf) for leaf in pytree.tree_leaves(batch)}
        assert torch.Tensor in leaf_types
        assert leaf_types <= {torch.Tensor, int, bool, str, type(None)}


@pytest.mark.parametrize("model_name", ["footfall", "srgnn+bar", "ds-hrnn"])
def test_allocate_copy_has_equal_values_in_one_storage_per_dtype(model_name):
    train_module = create_train_module(model_name, STORED_DATASET, tables="sharded", batch=40, lanes=1)
    batch = next(iter_batches(train_module, STORED_DATASET))
    copy, _ = batch.allocate_copy(CPU.device)
    assert pytree.tree_structure(copy) == pytree.tree_structure(batch)
    storages = set()
    for actual, expected in zip(pytree.tree_leaves(copy), pytree.tree_leaves(batch), strict=True):
        if isinstance(expected, torch.Tensor):
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)
            storages.add(actual.untyped_storage().data_ptr())
        else:
            assert actual == expected
    assert len(storages) == 2  # int64 and float32
