# Train r2r-captions further, with a speaker's instructions too. docs/augment.md has the command that writes them.
extends: r2r-captions
init_from: runs/r2r-captions/best.ckpt
model:
  learning_rate: 5.0e-4
data:
  extra_annotations: [generated.json]
  extra_share: 0.5
trainer:
  max_steps: 1500
  val_check_interval: 750
