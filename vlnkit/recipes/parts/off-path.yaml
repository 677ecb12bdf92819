# A request says nothing of the way, so the agent must also learn to come back from wrong places.
model:
  off_path_share: 0.4
