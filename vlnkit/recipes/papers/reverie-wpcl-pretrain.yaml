# Pretrain WPCL as in the paper on REVERIE.
extends: [parts/reverie-pretrain, parts/wpcl]
