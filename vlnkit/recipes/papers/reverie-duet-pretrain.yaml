# Pretrain the DUET baseline on REVERIE.
extends: [parts/reverie-pretrain, parts/duet-pretrain]
