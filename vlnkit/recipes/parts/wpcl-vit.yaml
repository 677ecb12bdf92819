# A departure from the paper: DUET's ViT features in place of CLIP's, and lists from LangNav's captions in place of
# LLaVA's. It needs only DUET's folder, with the captions in it.
data:
  object_lists: captions
