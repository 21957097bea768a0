"""Time a conventional DS-HRNN: padded batches of 256 sequences, and the full logits of each domain."""

import json
import sys
import time

import pyarrow.parquet as pq
import torch
from torch import nn
from torch.nn import functional as F

EMBEDDING_DIM = 100
BATCH_SIZE = 256
SWITCH_LOSS_WEIGHT = 0.1
IGNORE_INDEX = -100  # the default of `F.nll_loss`

job = json.loads(sys.argv[1])
torch.set_num_threads(1)
domain_offsets = torch.tensor(job["domain_offsets"])
embedding = nn.Embedding(job["item_count"], EMBEDDING_DIM)
gru = nn.GRU(EMBEDDING_DIM, EMBEDDING_DIM, batch_first=True)
heads = nn.ModuleList(nn.Linear(EMBEDDING_DIM, item_count) for item_count in domain_offsets.diff().tolist())
parameters = nn.ModuleList([embedding, gru, heads]).parameters()
optimizer = torch.optim.Adam(parameters, weight_decay=1e-5, fused=True)


def build_examples(items):
    """Return [L - 1, 4]: an input, its label, and two more items at a domain switch, else -1.

    They are the next item of the input's domain, and the previous item of the label's domain.
    """
    domains = torch.bucketize(torch.tensor(items), domain_offsets, right=True).tolist()
    examples = []
    for position in range(len(items) - 1):
        input_domain = domains[position]
        label_domain = domains[position + 1]
        next_item = -1
        previous_item = -1
        if input_domain != label_domain:
            later = (index for index in range(position + 1, len(items)) if domains[index] == input_domain)
            earlier = (index for index in range(position, -1, -1) if domains[index] == label_domain)
            next_item = next((items[index] for index in later), -1)
            previous_item = next((items[index] for index in earlier), -1)
        examples.append([items[position], items[position + 1], next_item, previous_item])
    return torch.tensor(examples)


def train_step(batch):
    """Train on a list of sequences' examples, and return the label count."""
    padded = nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-1)
    inputs, labels, next_items, previous_items = padded.flatten(0, 1).T
    input_embeddings = embedding(inputs.clamp(min=0))
    hidden_states = gru(input_embeddings.view(len(batch), -1, EMBEDDING_DIM))[0].flatten(0, 1)
    has_previous = previous_items >= 0
    distances = (input_embeddings[has_previous] - embedding(previous_items[has_previous])).norm(dim=1)
    loss = SWITCH_LOSS_WEIGHT * distances.sum()
    for head, start, stop in zip(heads, domain_offsets[:-1], domain_offsets[1:], strict=True):
        log_probabilities = F.log_softmax(head(hidden_states), 1)
        for items, weight in ((labels, 1), (next_items, SWITCH_LOSS_WEIGHT)):
            class_indices = torch.where((items >= start) & (items < stop), items - start, IGNORE_INDEX)
            loss = loss + weight * F.nll_loss(log_probabilities, class_indices, reduction="sum")
    label_count = int((labels >= 0).sum())
    optimizer.zero_grad()
    (loss / label_count).backward()
    optimizer.step()
    return label_count


sequences = [build_examples(items) for items in pq.read_table(job["sequences_file"])["item_id"].to_pylist()]
batches = [sequences[start : start + BATCH_SIZE] for start in range(0, len(sequences), BATCH_SIZE)]
train_step(batches[-1])  # a warmup
start_time = time.process_time()
total_label_count = sum(map(train_step, batches))
print(json.dumps({"targets_per_second": total_label_count / (time.process_time() - start_time)}))
