# More of the first stage, for about as long on a CPU as speaker-adversarial.yaml takes. Give --init_from a trained speaker.
extends: reverie-speaker-captions
model:
  generator_steps: 1400
  generator_lr: 1.5e-4
  candidates: 1
data:
  batch_size: 32
trainer:
  limit_val_batches: 0 # last.ckpt is scored, so val unseen picks nothing
