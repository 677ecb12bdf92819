extends: duet.yaml
model:
  tasks: [mlm, mrc, sap]
