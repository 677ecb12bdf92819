extends: [soon.yaml, pretrain.yaml, off-path.yaml]
data:
  batch_size: 8  # long paths with 100 objects a step: the batch of 32 comes in four parts
trainer:
  accumulate_grad_batches: 4
  val_check_interval: 8000  # in batches
  max_steps: 40000
