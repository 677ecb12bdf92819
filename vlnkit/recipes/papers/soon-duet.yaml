# Fine-tune the DUET baseline on SOON.
extends: [parts/soon, parts/finetune, parts/duet]
init_from: runs/soon-duet-pretrain/best.ckpt
