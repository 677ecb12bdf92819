# The baseline.
model:
  contrast_module: false
  alpha: 0.0
  gamma: 0.2
