# Fine-tune the DUET baseline on R2R.
extends: [parts/r2r, parts/finetune, parts/duet]
init_from: runs/r2r-duet-pretrain/best.ckpt
