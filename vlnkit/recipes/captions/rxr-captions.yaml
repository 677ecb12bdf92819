# RxR in all its languages, from the views' captions. One multilingual encoder reads both.
extends: r2r-captions
model:
  text_model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
data:
  class_path: vlnkit.RxRDataModule
  caption_encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
trainer:
  val_check_interval: 2500
