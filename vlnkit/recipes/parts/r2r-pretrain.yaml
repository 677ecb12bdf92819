extends: [r2r.yaml, pretrain.yaml]
data:
  extra_annotations: [R2R/annotations/pretrain_map/R2R_prevalent_aug_train_enc.jsonl]
