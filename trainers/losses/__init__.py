"""The training loss of every model: a full softmax over a replicated table, or a sampled one."""
