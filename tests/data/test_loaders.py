from collections import Counter
from itertools import chain

import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from vlnkit import SOONDataModule
from vlnkit.data import Batch
from vlnkit.data.loaders import EvaluationLoader, Mix, Pool, TrainingLoader


def loader(batch_size=2, seed=0, extra=None, **options):
    """Stream the numbers 0 to 9 in place of episodes, each with a random draw."""
    return TrainingLoader(
        Batch([], None),
        Mix(Pool(range(10)), *extra) if extra else Pool(range(10)),
        lambda one, random: (one, random.random()),
        batch_size,
        seed,
        **options,
    )


def drawn(batches):
    return [number for batch in batches for number, _ in batch.episodes]


def test_each_epoch_has_every_episode_once_in_a_new_order():
    stream = loader()
    first, second = drawn(stream), drawn(stream)
    assert sorted(first) == sorted(second) == list(range(10))
    assert second != first == drawn(loader()) != drawn(loader(seed=1))


def test_two_ranks_split_the_batches_of_one_process_and_differ_in_seed():
    ranks = [loader(rank=rank, world_size=2) for rank in range(2)]
    for whole, first, second in zip(loader(batch_size=4), *ranks, strict=True):
        assert whole.episodes == first.episodes + second.episodes
        assert first.seed != second.seed


def test_an_epoch_holds_whole_accumulation_windows():
    assert (len(loader()), len(loader(window=4))) == (5, 8)


@pytest.mark.parametrize(("share", "extras"), [(0, 0), (0.25, 10), (0.5, 20), (1, 40)])
def test_extra_episodes_take_exactly_their_share(share, extras):
    stream = loader(extra=(Pool(range(10, 20), (1,)), share))
    counts = Counter(drawn(chain(stream, stream)))
    assert [counts[number] for number in range(20)] == [(40 - extras) // 10] * 10 + [extras // 10] * 10


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 2), (3, 2), (8, 3)])
def test_evaluation_gives_seven_episodes_once_and_all_ranks_equally_many_batches(batch_size, world_size):
    ranks = [
        list(EvaluationLoader(Batch(list(range(7)), None), batch_size, rank, world_size)) for rank in range(world_size)
    ]
    assert sorted(episode for batch in chain(*ranks) for episode in batch.episodes) == list(range(7))
    assert len({len(batches) for batches in ranks}) == 1


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch):
        self.seen.append((batch.seed, batch.episodes))
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.parametrize("stopped", [2, 5, 7])  # an epoch has 5 batches
@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint", "ignore:You passed in a `val_dataloader`")
def test_the_trainer_resumes_order_goals_and_headings_exactly(demo_root, tmp_path, stopped):
    def fit(seed, checkpoint=None, **options):
        recorder, data = Recorder(), SOONDataModule(demo_root, "views.hdf5", batch_size=5, seed=seed)
        trainer = Trainer(max_steps=12, logger=False, enable_progress_bar=False, limit_val_batches=0, **options)
        trainer.fit(recorder, data, ckpt_path=checkpoint)
        return recorder.seen

    unbroken = fit(3, callbacks=ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    assert fit(4, tmp_path / f"step={stopped}.ckpt", enable_checkpointing=False) == unbroken[stopped:]
