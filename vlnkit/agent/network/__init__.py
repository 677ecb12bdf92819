"""The follower's layers, branches and encoders."""
