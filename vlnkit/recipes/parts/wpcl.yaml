# The paper's inputs, which docs/perception.md makes from Matterport's skyboxes:
#   vlnkit features SCANS --root ROOT --backbone clip --out ROOT/clip-views
#   vlnkit objects SCANS --root ROOT --model llava-1.5 --out ROOT/llava-objects.json
model:
  feature_size: 512
data:
  view_features: clip-views
  object_lists: llava-objects.json
