# Fine-tune WPCL with ViT features and caption-derived lists (a departure from the paper) on SOON.
extends: [parts/soon, parts/finetune, parts/wpcl-vit]
init_from: runs/soon-wpcl-vit-pretrain/best.ckpt
