"""Each backbone and BAR variant on jagged windows, against its paper's equations for one prefix at a time."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.helpers.logs import FORMAT_1
from tests.helpers.models import build_model, compute_queries, create_sequences, randomize_parameters
from trainers.models.bar import VARIANTS
from trainers.ops.cross_entropy.api import softmax_cross_entropy

DATASET = FORMAT_1 / "full-dataset"  # two behaviors and one domain
DIM = 8
ITEM_COUNT = 40


def reference_sasrec(backbone, x, items):
    x = x * DIM**0.5 + backbone.position_embeddings[: len(x)]
    for block in backbone.blocks:
        normalized = block.attention_norm(x)
        attended, _ = F.multi_head_attention_forward(
            query=normalized,
            key=normalized,
            value=normalized,
            embed_dim_to_check=DIM,
            num_heads=block.head_count,
            in_proj_weight=block.qkv_proj.weight,
            in_proj_bias=block.qkv_proj.bias,
            bias_k=None,
            bias_v=None,
            add_zero_attn=False,
            dropout_p=0.0,
            out_proj_weight=block.out_proj.weight,
            out_proj_bias=block.out_proj.bias,
            attn_mask=nn.Transformer.generate_square_subsequent_mask(len(x), dtype=x.dtype),
        )
        x = x + attended
        x = x + block.feed_forward[3](block.feed_forward[0](block.ffn_norm(x)).relu())
    return backbone.norm(x)[-1]


def reference_gru4rec(backbone, x, items):
    states, _ = backbone.gru(x)
    return states[-1]


def reference_nextitnet(backbone, x, items):
    def convolve(layer, x, dilation):
        kernel = layer.conv.weight.view(DIM, 3, DIM).flip(1).transpose(1, 2)
        convolved = F.conv1d(F.pad(x.T, (2 * dilation, 0)), kernel, layer.conv.bias, dilation=dilation)
        return layer.norm(convolved.T).relu()

    dilations = [1, 2, 1, 2, 1, 2]
    for first_conv, second_conv, dilation in zip(
        backbone.first_convs, backbone.second_convs, dilations, strict=True
    ):
        x = x + convolve(second_conv, convolve(first_conv, x, dilation), 2 * dilation)
    return x[-1]


def reference_caser(backbone, x, items):
    image = F.pad(x, (0, 0, 8 - len(x), 0))[None]
    filters = backbone.horizontal_filters.weight.view(9, 16, DIM).split([2, 3, 4])
    horizontal = [
        F.conv2d(image, weight.transpose(0, 1)[:, None], bias).relu().amax((1, 2))
        for weight, bias in zip(filters, backbone.horizontal_biases, strict=True)
    ]
    vertical = F.conv2d(image, backbone.vertical_filters.weight[:, None, :, None]).flatten()
    return backbone.dense(torch.cat([*horizontal, vertical])).relu()


def reference_srgnn(backbone, x, items):
    distinct_items = sorted(set(items))
    node_indices = [distinct_items.index(item) for item in items]
    nodes = torch.stack([x[torch.from_numpy(items == item)].mean(0) for item in distinct_items])
    adjacency = torch.zeros(len(nodes), len(nodes), dtype=x.dtype)
    adjacency[node_indices[:-1], node_indices[1:]] = 1
    incoming = adjacency.T / adjacency.T.sum(1, keepdim=True).clamp(min=1)
    outgoing = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1)
    messages = torch.cat(
        [incoming @ backbone.incoming_proj(nodes), outgoing @ backbone.outgoing_proj(nodes)], 1
    )
    message_reset, message_update, message_candidate = backbone.message_gates(messages).chunk(3, 1)
    node_reset, node_update, node_candidate = backbone.node_gates(nodes).chunk(3, 1)
    update = (message_update + node_update).sigmoid()
    candidate = (message_candidate + (message_reset + node_reset).sigmoid() * node_candidate).tanh()
    states = ((1 - update) * nodes + update * candidate)[node_indices]
    alpha = backbone.attention_score((backbone.last_proj(states[-1]) + backbone.state_proj(states)).sigmoid())
    return backbone.output_proj(torch.cat([states[-1], (alpha * states).sum(0)]))


REFERENCE_BACKBONES = {
    "sasrec": reference_sasrec,
    "gru4rec": reference_gru4rec,
    "nextitnet": reference_nextitnet,
    "caser": reference_caser,
    "srgnn": reference_srgnn,
}


def reference_bar(model, backbone_name, variant, table, items, behaviors, target_behavior):
    """Return f of Eq. 8 for one prefix, or h where there is no task-specific layer."""
    embeddings = table[items]
    if variant == "+plus":
        embeddings = embeddings + model.behavior_embeddings[behaviors]
    if variant in ("+att", "+bar"):
        attention = model.attention
        x = (
            embeddings + model.behavior_embeddings[behaviors] + attention.position_embeddings[: len(items)]
        )  # Eq. 2
        b = model.behavior_embeddings[target_behavior].expand_as(x)
        hidden = attention.hidden_proj(torch.cat([x, x - b, x * b, b], 1)).relu()  # Eq. 3 and 4
        embeddings = (1 + attention.attention_score(hidden).tanh()) * embeddings  # Eq. 5 and 6
    state = REFERENCE_BACKBONES[backbone_name](model.backbone, embeddings, items)
    if variant not in ("+task", "+bar"):
        return state
    target_embedding = model.behavior_embeddings[target_behavior]
    cross = model.cross_proj(torch.cat([state, target_embedding])).relu()  # Eq. 7
    return torch.cat([state, cross, target_embedding])  # Eq. 8


def convert_to_output_table(model, output_layer, has_task_layer):
    """Convert the paper's W_o and b_o to a table whose last columns are biases."""
    biases = output_layer.bias[:, None]
    if has_task_layer:
        biases = biases + output_layer.weight[:, 2 * DIM :] @ model.behavior_embeddings.T
    table = torch.cat([output_layer.weight[:, : 2 * DIM], biases], 1)
    return F.pad(table, (0, model.table_dims["output"] - table.shape[1]))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("backbone_name", REFERENCE_BACKBONES)
def test_batched_loss_matches_per_prefix_equations(backbone_name, variant):
    overrides = {"heads": 2} if backbone_name == "sasrec" else {}
    model, settings = build_model(backbone_name + variant, DATASET, **overrides)
    model = randomize_parameters(model)
    rng = np.random.default_rng(0)
    items = [rng.integers(5, size=length + 1) for length in (8, 1, 5, 3)]
    behaviors = [rng.integers(2, size=len(window)) for window in items]
    prefixes = [(index, length) for index, window in enumerate(items) for length in range(1, len(window))]
    table = torch.randn(ITEM_COUNT, DIM, dtype=torch.float64, requires_grad=True)
    has_task_layer = variant in ("+task", "+bar")
    is_tied = "output" not in model.table_dims
    output_layer = nn.Linear(3 * DIM if has_task_layer else DIM, ITEM_COUNT).double()  # W_o and b_o

    expected = 0
    for index, length in prefixes:
        prefix = (items[index][:length], behaviors[index][:length])
        features = reference_bar(model, backbone_name, variant, table, *prefix, behaviors[index][length])
        logits = table @ features if is_tied else output_layer(features)
        expected -= logits.log_softmax(0)[items[index][length]]  # Eq. 9 to 11

    if settings.window_mode == "all-positions":
        inputs = create_sequences([window[:-1] for window in items], [window[:-1] for window in behaviors])
        query_indices = None
    else:
        inputs = create_sequences(
            [items[index][:length] for index, length in prefixes],
            [behaviors[index][:length] for index, length in prefixes],
        )
        query_indices = inputs.ends - 1
    labels = np.concatenate([window[1:] for window in items])
    target_behaviors = np.concatenate([window[1:] for window in behaviors])
    queries = compute_queries(model, table, inputs, target_behaviors, query_indices)
    output_table = table if is_tied else convert_to_output_table(model, output_layer, has_task_layer)
    positive_logits = (queries * output_table[labels]).sum(1)
    actual = softmax_cross_entropy(queries, output_table, positive_logits, queries.new_ones(len(queries)))

    torch.testing.assert_close(actual, expected)
    weights = [table, *model.parameters()]
    if not is_tied:
        weights += output_layer.parameters()
    torch.testing.assert_close(torch.autograd.grad(actual, weights), torch.autograd.grad(expected, weights))


@pytest.mark.parametrize("variant", ["+att", "+bar"])
@pytest.mark.parametrize("backbone_name", REFERENCE_BACKBONES)
def test_bar_with_one_target_behavior_matches_equations(backbone_name, variant):
    """Check the single pass of inference, in which every window ends with a query for the same behavior."""
    model = randomize_parameters(build_model(backbone_name + variant, DATASET)[0])
    rng = np.random.default_rng(0)
    items = [rng.integers(5, size=length) for length in (3, 8, 1)]
    behaviors = [rng.integers(2, size=len(window)) for window in items]
    table = torch.randn(ITEM_COUNT, DIM, dtype=torch.float64)
    inputs = create_sequences(items, behaviors)
    queries = compute_queries(model, table, inputs, [1] * len(items), inputs.ends - 1)
    windows = zip(items, behaviors, strict=True)
    expected = torch.stack(
        [reference_bar(model, backbone_name, variant, table, *window, 1) for window in windows]
    )
    feature_dim = 2 * DIM if variant == "+bar" else DIM  # the later columns select a bias
    torch.testing.assert_close(queries[:, :feature_dim], expected[:, :feature_dim])


@pytest.mark.parametrize("lengths", [(3, 8, 1, 5), (8, 8), (1,)])
@pytest.mark.parametrize("has_query_per_window", [False, True])
def test_single_head_sasrec_matches_standard_attention(lengths, has_query_per_window):
    model = randomize_parameters(build_model("sasrec", DATASET)[0])
    windows = [list(range(first_item, first_item + length)) for first_item, length in enumerate(lengths)]
    table = torch.randn(ITEM_COUNT, DIM, dtype=torch.float64, requires_grad=True)
    if has_query_per_window:
        prefixes = windows
        query_indices = np.cumsum(lengths) - 1
    else:
        prefixes = [window[:length] for window in windows for length in range(1, len(window) + 1)]
        query_indices = None
    actual = compute_queries(model, table, create_sequences(windows), [0] * len(prefixes), query_indices)
    expected = torch.stack([reference_sasrec(model.backbone, table[prefix], prefix) for prefix in prefixes])
    weights = [table, *model.parameters()]
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, weights, output_gradient),
        torch.autograd.grad(expected, weights, output_gradient),
    )
