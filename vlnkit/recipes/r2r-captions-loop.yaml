# r2r-captions with a speaker's instructions too. docs/augment.md has the commands that write generated.json.
extends: r2r-captions
model:
  alpha: 0.0
data:
  extra_annotations: [generated.json]
  extra_share: 0.5
trainer:
  max_steps: 5000
  val_check_interval: 1000
