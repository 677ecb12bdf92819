extends: loop-control.yaml
data:
  extra_annotations: [generated.json]
  extra_share: 0.6
