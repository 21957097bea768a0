title: BAR against its competitors
models: [gru4rec, caser, nextitnet, srgnn, sasrec, rlbl, rib, binn, sasrec+bar]
claims:
  - sasrec+bar > gru4rec
  - sasrec+bar > caser
  - sasrec+bar > nextitnet
  - sasrec+bar > srgnn
  - sasrec+bar > sasrec
  - sasrec+bar > rlbl
  - sasrec+bar > rib
  - sasrec+bar > binn
