models: [gru4rec]
seeds: [0]
trials: 2
settings: {width: 4, window: 4, batch: 128, lanes: 2, dropout: 0, initial_std: 0.3, epochs: 1, device: cpu, optimizer: sgd}
search:
  learning_rate: {low: 0.01, high: 0.5, log: true}
