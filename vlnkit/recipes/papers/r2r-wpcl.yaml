# Fine-tune WPCL as in the paper on R2R.
extends: [parts/r2r, parts/finetune, parts/wpcl]
init_from: runs/r2r-wpcl-pretrain/best.ckpt
