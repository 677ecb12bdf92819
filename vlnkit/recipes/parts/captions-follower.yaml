# A small follower that learns from captions on a laptop.
model:
  class_path: vlnkit.WPCLAgent
  init_args:
    feature_size: 384
    hidden_size: 128
    num_heads: 4
    feed_forward_size: 256
    text_model: sentence-transformers/all-MiniLM-L6-v2
    text_layers: 1
    panorama_layers: 0
    map_layers: 2
    local_layers: 0
    norm_first: true
    view_layout: sectors
    route_nodes: true
    dropout: 0.0
    feature_dropout: 0.4
    text_dropout: 0.2
    aligned_start: true
    alpha: 0.0 # the contrastive loss gains nothing on captions: see docs/results.md
    history_views: level
    optimizer: muon
    learning_rate: 1.0e-3
    betas: [0.9, 0.98]
    warmup_steps: 100
    schedule: linear
    sample_ahead: 16
data:
  init_args:
    view_features: captions
    object_lists: captions
    mirror: true
    batch_size: 16
    eval_batch_size: 128
    val_splits: [val_unseen]
trainer:
  gradient_clip_val: 5
