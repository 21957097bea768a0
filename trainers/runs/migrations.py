"""Reading the checkpoints of earlier format versions."""

import re
from functools import cache

# Format 2 renamed module attributes. Each maps one dot-separated component of a `model.` key.
_FORMAT_1_COMPONENTS = {
    "ask": "query_proj",
    "backwards": "backward_lstm",
    "behavior": "behavior_embeddings",
    "biases": "horizontal_biases",
    "cross": "cross_proj",
    "distance": "position_bias",
    "down": "down_proj",
    "feed": "feed_forward",
    "feed_norm": "ffn_norm",
    "first": "first_convs",
    "forwards": "forward_lstm",
    "from_edges": "message_gates",
    "from_node": "node_gates",
    "gap": "gap_embeddings",
    "gate": "gate_proj",
    "hidden": "hidden_proj",
    "incoming": "incoming_proj",
    "join": "output_proj",
    "key": "key_proj",
    "mix": "out_proj",
    "of_each": "state_proj",
    "of_last": "last_proj",
    "outgoing": "outgoing_proj",
    "position": "position_embeddings",
    "present": "session_lstm",
    "project": "qkv_proj",
    "recur": "recurrent_weight",
    "repeats": "logit_adjustment",
    "rows": "horizontal_filters",
    "second": "second_convs",
    "taps": "conv",
    "up": "up_proj",
    "values": "weight",
    "vertical": "vertical_filters",
    "weigh": "attention_score",
}
_FORMAT_1_PATTERNS = {
    r"^model\.position\.weight\b": "model.position_proj.weight",  # RLBL's linear layer
    r"^average\.count$": "ema.step_count",
    r"\.live$": ".parameter",
    r"\.squares$": ".adagrad_accumulator",
}


@cache
def migrate_checkpoint_key(key: str, format_version: int) -> str:
    """Return the current name of a tensor in a checkpoint of `format_version`."""
    if format_version > 1:
        return key
    for pattern, replacement in _FORMAT_1_PATTERNS.items():
        key = re.sub(pattern, replacement, key)
    if not key.startswith("model."):
        return key
    return ".".join(_FORMAT_1_COMPONENTS.get(component, component) for component in key.split("."))
