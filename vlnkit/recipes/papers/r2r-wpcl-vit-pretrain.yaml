# Pretrain WPCL with ViT features and caption-derived lists (a departure from the paper) on R2R.
extends: [parts/r2r-pretrain, parts/wpcl-vit]
