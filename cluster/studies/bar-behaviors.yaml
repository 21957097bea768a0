# For UB and Tmall, prepare with behaviors=all, which keeps all four.
title: BAR with two behaviors and with all
models: [[gru4rec+bar], [caser+bar], [nextitnet+bar], [srgnn+bar], [sasrec+bar]]
vary:
  behavior_count: [2, null]
claims:
  - behavior_count=null > behavior_count=2
