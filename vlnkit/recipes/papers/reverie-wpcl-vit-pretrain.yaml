# Pretrain WPCL with ViT features and caption-derived lists (a departure from the paper) on REVERIE.
extends: [parts/reverie-pretrain, parts/wpcl-vit]
