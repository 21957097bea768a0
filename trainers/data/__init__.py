"""From a dataset's rows to batches: `pa.Table`, `JaggedSequences` in NumPy, and a `Batch` of tensors."""
