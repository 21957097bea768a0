title: Ablation of the footfall model
models: [footfall]
vary:
  without: [null, behaviors, gaps, distances, gate, repeats, averaging]
claims:
  - without=null > without=behaviors
  - without=null > without=gaps
  - without=null > without=distances
  - without=null > without=gate
  - without=null > without=repeats
  - without=null > without=averaging
