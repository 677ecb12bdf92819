# The constructors' defaults are the paper's: AdamW at 5e-5, 10,000 warm-up steps, linear decay.
init_from: unc-nlp/lxmert-base-uncased  # or the path of model_LXRT.pth, or google-bert/bert-base-uncased
model:
  class_path: vlnkit.WPCLPretrainer
data:
  batch_size: 32
  eval_batch_size: 256
trainer:
  max_steps: 100000
  val_check_interval: 2500
  gradient_clip_val: 5
