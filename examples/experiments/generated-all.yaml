# Half of the episodes are a speaker's. contrast-off.yaml is the same without them.
extends: contrast-off.yaml
data:
  extra_annotations: [generated.json]
  extra_share: 0.5
