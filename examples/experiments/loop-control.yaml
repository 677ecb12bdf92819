# As long as the loop's last run, without generated data.
extends: contrast-off.yaml
model:
  learning_rate: 1.5e-3
data:
  batch_size: 48
trainer:
  max_steps: 2000
  val_check_interval: 500
