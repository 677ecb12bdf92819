"""The whole job on generated houses, written in the real file formats."""
