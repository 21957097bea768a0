"""The distinct labels of each window, which the sampled softmax scores exactly.

Shapes: Y labels in window order, M sampled negatives, D the embedding dimension.
"""

import numpy as np
from torch import Tensor

from trainers.data.batch import SampledNegatives
from trainers.data.collate import create_buckets, to_float_tensor, to_index_tensor
from trainers.data.jagged import JaggedSequences, expand_ranges
from trainers.ops.in_window_logsumexp import in_window_logsumexp


def collate_negatives(
    window_indices: np.ndarray,
    label_indices: np.ndarray,
    negative_indices: np.ndarray,
    logq_correction: np.ndarray,
    inputs: JaggedSequences | None = None,
) -> SampledNegatives:
    """Deduplicate each window's labels, and find them among the sampled negatives.

    Args:
        window_indices: [Y], in ascending order.
        label_indices: [Y] embedding indices.
        negative_indices: [M] embedding indices, in ascending order.
        logq_correction: [M].
        inputs: The windows' events, if their items are accidental hits too.
    """
    keys, first_copies = np.unique(window_indices.astype(np.int64) << 32 | label_indices, return_index=True)
    if inputs is not None:
        keys = np.union1d(keys, inputs.sequence_indices << 32 | inputs["embedding_index"])
    hit_indices = to_index_tensor(_find_accidental_hits(window_indices, keys, negative_indices))
    label_counts = np.bincount(window_indices)
    if label_counts.max(initial=0) <= 1:
        return SampledNegatives(to_float_tensor(logq_correction), hit_indices, None, None)
    buckets = create_buckets(label_counts[label_counts > 0])
    logit_mask = np.full((len(buckets.mask), 1), -np.inf, np.float32)
    logit_mask[buckets.padded_indices.numpy()[first_copies]] = 0
    return SampledNegatives(
        to_float_tensor(logq_correction), hit_indices, buckets, to_float_tensor(logit_mask)
    )


def compute_in_window_logsumexp(
    queries: Tensor, label_embeddings: Tensor, negatives: SampledNegatives
) -> Tensor:
    """Convert [Y, D] and [Y, D] to [Y]: the logsumexp of each query's logits for its window's labels."""
    if negatives.label_buckets is None or negatives.label_logit_mask is None:
        return (queries * label_embeddings).sum(1)
    return in_window_logsumexp(queries, label_embeddings, negatives.label_logit_mask, negatives.label_buckets)


def _find_accidental_hits(
    window_indices: np.ndarray, keys: np.ndarray, negative_indices: np.ndarray
) -> np.ndarray:
    """Return [2, H] pairs of a label and a negative. `keys` are sorted (window, embedding index) pairs."""
    embedding_indices = keys & 0xFFFFFFFF
    columns = negative_indices[:-1].searchsorted(embedding_indices)
    is_hit = negative_indices[columns] == embedding_indices
    window_hit_counts = np.bincount(keys[is_hit] >> 32, minlength=window_indices.max(initial=0) + 1)
    starts = (np.cumsum(window_hit_counts) - window_hit_counts)[window_indices]
    hit_counts = window_hit_counts[window_indices]
    label_rows = np.repeat(np.arange(len(window_indices)), hit_counts)
    return np.stack([label_rows, columns[is_hit][expand_ranges(starts, hit_counts)]])
