# Fine-tune WPCL as in the paper on SOON.
extends: [parts/soon, parts/finetune, parts/wpcl]
init_from: runs/soon-wpcl-pretrain/best.ckpt
