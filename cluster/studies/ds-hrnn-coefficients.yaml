title: DS-HRNN's two loss coefficients
models: [ds-hrnn]
vary:
  supplementary: [0, 0.01, 0.1]
  regularizer: [0, 0.01, 0.1]
tables:
  - slices: [domain]
    metrics: [recall@10]
claims:
  - supplementary=0.1 regularizer=0 > supplementary=0 regularizer=0
  - supplementary=0 regularizer=0.1 > supplementary=0 regularizer=0
  - supplementary=0.1 regularizer=0 > supplementary=0 regularizer=0.1
