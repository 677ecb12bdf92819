model:
  object_feature_size: 2048
  max_tokens: 100
data:
  class_path: vlnkit.SOONDataModule
  object_features: filtered_butd_bboxes.hdf5
  batch_size: 2
