# r2r-captions with a speaker's instructions too. docs/augment.md has the commands that write generated.json.
extends: r2r-captions
data:
  extra_annotations: [generated.json]
  extra_share: 0.5
