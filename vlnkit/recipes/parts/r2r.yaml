data:
  class_path: vlnkit.R2RDataModule
