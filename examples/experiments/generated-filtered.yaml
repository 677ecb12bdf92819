# Only those that a follower could follow.
extends: generated-all.yaml
data:
  extra_annotations: [filtered.json]
