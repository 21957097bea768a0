title: DS-HRNN against its competitors
models: [bob, covi, rnn-sm, mpf, rnn-mm, rnn-ms, ds-hrnn]
grid:
  width: [100, 300, 500]
  supplementary: [0, 0.01, 0.1]
  regularizer: [0, 0.01, 0.1]
tables:
  - title: Results
    slices: [domain]
    metrics: [recall@5, recall@10, recall@20, mrr]
  - title: Cold start
    slices: [cold]
    metrics: [recall@10]
claims:
  - covi > bob
  - rnn-sm > covi
  - rnn-ms > mpf
  - rnn-ms > rnn-sm
  - ds-hrnn > rnn-sm
  - ds-hrnn > rnn-mm
  - ds-hrnn > rnn-ms
