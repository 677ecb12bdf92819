"""What the follower and the speaker share as LightningModules."""
