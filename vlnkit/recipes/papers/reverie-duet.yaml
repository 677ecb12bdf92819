# Fine-tune the DUET baseline on REVERIE.
extends: [parts/reverie, parts/finetune, parts/duet]
init_from: runs/reverie-duet-pretrain/best.ckpt
