extends: [reverie.yaml, pretrain.yaml, off-path.yaml]
data:
  extra_annotations: [REVERIE/annotations/pretrain/REVERIE_speaker_aug_enc.jsonl]
