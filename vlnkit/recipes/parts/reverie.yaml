model:
  object_feature_size: 768
data:
  class_path: vlnkit.REVERIEDataModule
  object_features: obj.avg.top3.min80_vit_base_patch16_224_imagenet.hdf5
