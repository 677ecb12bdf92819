# Fine-tune WPCL with ViT features and caption-derived lists (a departure from the paper) on R2R.
extends: [parts/r2r, parts/finetune, parts/wpcl-vit]
init_from: runs/r2r-wpcl-vit-pretrain/best.ckpt
