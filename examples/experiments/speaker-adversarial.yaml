# The paper's second and third stages. Without the likelihood term, a generator from scratch collapses.
extends: speaker-likelihood.yaml
model:
  generator_steps: 0
  discriminator_steps: 250
  adversarial_steps: 100
  adversarial_lr_factor: 1.0
  discriminator_lr: 1.0e-3
  likelihood_weight: 0.1
