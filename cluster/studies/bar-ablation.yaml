title: BAR's two layers on five backbones
models:
  - [gru4rec, gru4rec+task, gru4rec+att, gru4rec+bar]
  - [caser, caser+task, caser+att, caser+bar]
  - [nextitnet, nextitnet+task, nextitnet+att, nextitnet+bar]
  - [srgnn, srgnn+task, srgnn+att, srgnn+bar]
  - [sasrec, sasrec+task, sasrec+att, sasrec+bar]
tables:
  - title: Results
  - title: Examined and unexamined targets
    slices: [examined, unexamined]
claims:
  - gru4rec+bar > gru4rec
  - caser+bar > caser
  - nextitnet+bar > nextitnet
  - srgnn+bar > srgnn
  - sasrec+bar > sasrec
