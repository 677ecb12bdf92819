"""The contrastive loss and the masked pretraining tasks."""
