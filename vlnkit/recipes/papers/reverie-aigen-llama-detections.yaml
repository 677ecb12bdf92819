# A departure from the paper that needs no images: the objects are the DETR detections (COCO's classes) that come
# with the captions, not Mask2Former's. The ResNet-152 features are public.
extends: reverie-aigen-llama
data:
  init_args:
    object_lists: captions:detections
