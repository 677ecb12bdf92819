# The paper's loss.
extends: contrast-off.yaml
model:
  alpha: 0.5
  object_fraction: 0.2
  temperature: 0.1
  history_views: level
