# Pretrain the DUET baseline on SOON.
extends: [parts/soon-pretrain, parts/duet-pretrain]
model:
  object_classes: 1601
