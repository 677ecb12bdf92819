# The constructors' defaults are the paper's: batch 8, AdamW at 1e-5, feature dropout 0.4.
model:
  class_path: vlnkit.WPCLAgent
data:
  eval_batch_size: 256
trainer:
  max_steps: 20000
  val_check_interval: 1000
  gradient_clip_val: 40
