extends: contrast-partial.yaml
model:
  object_fraction: 1.0
