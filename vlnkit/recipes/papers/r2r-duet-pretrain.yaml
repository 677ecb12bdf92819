# Pretrain the DUET baseline on R2R.
extends: [parts/r2r-pretrain, parts/duet-pretrain]
data:
  batch_size: 64
