title: Additive behavior embeddings against BAR
models:
  - [gru4rec, gru4rec+plus, gru4rec+bar]
  - [caser, caser+plus, caser+bar]
  - [nextitnet, nextitnet+plus, nextitnet+bar]
  - [srgnn, srgnn+plus, srgnn+bar]
  - [sasrec, sasrec+plus, sasrec+bar]
claims:
  - gru4rec+bar > gru4rec+plus
  - caser+bar > caser+plus
  - nextitnet+bar > nextitnet+plus
  - srgnn+bar > srgnn+plus
  - sasrec+bar > sasrec+plus
