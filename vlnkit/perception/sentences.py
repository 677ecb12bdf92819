"""Embed short texts with a sentence encoder."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vlnkit.utils.hugging_face import load_model, load_tokenizer, tokenizer_digest, weights_digest
from vlnkit.utils.progress import track

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_TOKENS = 2048


def encoder_digest(encoder: str) -> str:
    """Know an encoder by its weights and vocabulary, so that a Hub name and a folder with its files are the same."""
    from transformers import AutoModel

    weights = load_model(AutoModel, encoder).named_parameters()
    used = weights_digest(value for name, value in weights if "pooler" not in name)  # a missing pooler is random
    return used + tokenizer_digest(load_tokenizer(encoder))


def embed_sentences(sentences: Sequence[str], encoder: str) -> np.ndarray:
    """Give each sentence's mean token state, scaled to a root mean square of 1, as float16 ``[sentences, width]``."""
    import torch
    from transformers import AutoModel

    from vlnkit.utils.precision import default_device, fastest_dtype

    device = default_device()
    model = load_model(AutoModel, encoder, dtype=fastest_dtype(device)).to(device)
    embeddings = np.empty((len(sentences), model.config.hidden_size), dtype=np.float16)
    if not sentences:
        return embeddings
    token_ids = load_tokenizer(encoder)(list(sentences), truncation=True)["input_ids"]
    by_length = defaultdict(list)  # batches of one length need no padding
    for row, ids in enumerate(token_ids):
        by_length[len(ids)].append(row)
    batches = []
    for length, rows in by_length.items():
        size = max(1, BATCH_TOKENS // length)
        batches += [rows[start : start + size] for start in range(0, len(rows), size)]
    with torch.inference_mode():
        for rows in track(batches, f"Embedding {len(sentences):,} captions"):
            states = model(input_ids=torch.tensor([token_ids[row] for row in rows], device=device))[0]
            embeddings[rows] = torch.rms_norm(states.float().mean(dim=1), embeddings.shape[1:]).cpu().numpy()
    return embeddings
