"""Batches, models, embedding tables, losses, training, evaluation and inference. Needs no Ray or Spark."""
