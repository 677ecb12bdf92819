# A control: the lists say nothing of their views. alter_lists.py writes them.
extends: contrast-partial.yaml
data:
  object_lists: shuffled-lists.json
