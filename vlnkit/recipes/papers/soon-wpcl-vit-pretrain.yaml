# Pretrain WPCL with ViT features and caption-derived lists (a departure from the paper) on SOON.
extends: [parts/soon-pretrain, parts/wpcl-vit]
