models: [footfall, gru4rec]
seeds: [0, 1]
settings: {width: 4, window: 4, batch: 128, lanes: 2, dropout: 0, initial_std: 0.3, epochs: 1, device: cpu, optimizer: sgd}
