# Fine-tune WPCL with ViT features and caption-derived lists (a departure from the paper) on REVERIE.
extends: [parts/reverie, parts/finetune, parts/wpcl-vit]
init_from: runs/reverie-wpcl-vit-pretrain/best.ckpt
