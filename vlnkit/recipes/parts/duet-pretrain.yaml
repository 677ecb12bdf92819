extends: duet.yaml
model:
  gamma: 1.0  # pretraining has only one pass
  tasks: [mlm, mrc, sap]
