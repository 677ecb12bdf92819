# Fine-tune WPCL as in the paper on REVERIE.
extends: [parts/reverie, parts/finetune, parts/wpcl]
init_from: runs/reverie-wpcl-pretrain/best.ckpt
