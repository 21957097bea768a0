# Choose the model with models=NAME.
title: A search for one model's settings
models: [sasrec]
seeds: [0]
trials: 24
search:
  learning_rate: {low: 0.0003, high: 0.01, log: true}
  dropout: {low: 0, high: 0.6}
  width: [32, 64, 100, 128]
