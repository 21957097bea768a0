title: BAR at several widths
models:
  - [gru4rec, gru4rec+bar]
  - [caser, caser+bar]
  - [nextitnet, nextitnet+bar]
  - [srgnn, srgnn+bar]
  - [sasrec, sasrec+bar]
vary:
  width: [16, 32, 64, 128]
claims:
  - gru4rec+bar > gru4rec
  - caser+bar > caser
  - nextitnet+bar > nextitnet
  - srgnn+bar > srgnn
  - sasrec+bar > sasrec
