"""The link protocols, for any model that has `score` and `observe`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data import Clock, Events, FeatureTable, NodeIds, read_events
from dgnn_fast.data.splits import Split
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.adapter import ModelAdapter, UserIds
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.ranking import ListedNegatives
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.settings import Settings


class Evaluator:
    """Tests any link predictor on fixed splits and negatives, so that results can be compared.

    Train on `train`, then give `validate` or `test` an object with `score(src, dst, t)` and
    `observe(src, dst, t)`. Both get NumPy arrays. `score` returns a number for each pair, higher
    for a likelier link. `observe` also gets `features=` if the data has any. An optional `reset()`
    forgets every event; without it, use a new object each time.

    No event is observed until every query at or before its time has been scored, so a model cannot
    see the future by mistake.

    Args:
        data: `Events`, anything that `read_events` takes, or a py-tgb link data set, which brings
            its own splits and, under `"tgb"`, its own negatives.
        protocol: `"default"`, `"dyglib"` or `"tgb"`. For a py-tgb data set the default is `"tgb"`.
        validation: The share of the events for validation; 0.15 by default.
        test: The share for the test; 0.15 by default.
        seed: Fixes the negatives and the held-out nodes.
        dense: Give the model node numbers and float64 offsets, as in `events.src` and
            `events.time`, in place of the data's own ids and times.

    Examples:
        >>> class SeenPairs(set):
        ...     def observe(self, src, dst, t):
        ...         self.update(zip(src, dst))
        ...
        ...     def score(self, src, dst, t):
        ...         return [float(pair in self) for pair in zip(src, dst)]
        >>> dgnn_fast.Evaluator(events).test(SeenPairs())["ap"] > 0.5
        True
    """

    def __init__(
        self,
        data: Any,
        protocol: str | None = None,
        *,
        validation: float | None = None,
        test: float | None = None,
        seed: int = 0,
        dense: bool = False,
    ) -> None:
        shares = {k: v for k, v in (("validation", validation), ("test", test)) if v is not None}
        self._tgb, split = None, None
        if hasattr(data, "negative_sampler"):
            if shares:
                raise InputError("a py-tgb data set has its own splits; leave out the shares")
            self._tgb = getattr(data, "dataset", data)  # The PyG wrapper holds the plain one.
            data, split = _from_tgb(self._tgb)
        self.events = events = data if isinstance(data, Events) else read_events(data)
        name = protocol or ("default" if self._tgb is None else "tgb")
        self._settings = Settings(protocol=name, seed=seed, **shares)  # type: ignore[arg-type]
        stream = Stream(events.src, events.dst, events.time, events.features)  # type: ignore[arg-type]
        self._protocol = Protocol(
            stream, events.num_nodes, self._settings, undirected=events.undirected, split=split
        )
        self._terms, self._dense = UserIds.of(events), dense
        self._last_model: Any = None

    @property
    def split(self) -> Split:
        """The rows of `events` in each part."""
        return self._protocol.split

    @property
    def train(self) -> Events:
        """What a model may learn from: the first part, less the nodes that `dyglib` holds out."""
        return self.events[self._protocol.train_rows]

    def validate(
        self, model: Any, *, batch_size: int | None = None, observed: int | None = None
    ) -> dict[str, Any]:
        """Do as `test`, on the validation part. The model sees no test event.

        Args:
            model: An object with `score` and `observe`.
            batch_size: As in `test`.
            observed: As in `test`.

        Returns:
            The metrics, as from `test`.
        """
        whole, start, stop = self._protocol, self.split.train_end, self.split.validation_end
        earlier = Protocol(
            whole.stream[:stop],
            whole.num_nodes,
            self._settings,
            undirected=whole.undirected,
            split=Split(0, start, stop),
            known=whole.known,
            destinations=whole.destinations,
        )
        return self._run(earlier, "val", model, batch_size, observed)

    def test(
        self, model: Any, *, batch_size: int | None = None, observed: int | None = None
    ) -> dict[str, Any]:
        """Let a model observe the stream, and score the test part on the way.

        Args:
            model: An object with `score` and `observe`.
            batch_size: Score this many events in one call, from the events before their batch. By
                default there is a call for each distinct time, which sees every earlier event.
            observed: The model has already taken in this many of the first events, and is not to be
                reset.

        Returns:
            Metrics such as `ap` and `auc`, or under `"tgb"` ranking metrics such as `mrr`. The dict
                also names the `protocol`, the `negatives` and the `freshness` of the history;
                compare two results only where all three agree.
        """
        if self.split.validation_end == self.split.end:
            raise InputError("there is no test part; give a test share above 0")
        return self._run(self._protocol, "test", model, batch_size, observed)

    def _run(
        self, protocol: Protocol, part: str, model: Any, batch: int | None, observed: int | None
    ) -> dict[str, Any]:
        adapter = ModelAdapter(model, None if self._dense else self._terms)
        start = protocol.split.validation_end
        if batch is not None and batch < 1:
            raise InputError(f"batch_size must be at least 1, not {batch}")
        if observed is not None and not 0 <= observed <= start:
            raise InputError(f"observed is {observed}, but the events to score begin at {start}")
        if observed is None and hasattr(model, "reset"):
            adapter.reset()
        elif observed is None and model is self._last_model:
            raise InputError(
                "this model has observed the stream already; give it a reset() method, use a new "
                "one, or say how far it has come with observed="
            )
        self._last_model = model

        replay = Replay(adapter, protocol.stream, observed or 0)
        if protocol.name != "tgb":
            metrics = protocol.discriminate(replay, batch)
            return {**metrics, **protocol.record(protocol.sampling, batch)}
        against = (
            protocol.ranking_negatives()
            if self._tgb is None
            else self._tgb_negatives(protocol, part)
        )
        metrics = protocol.rank(replay, against, batch)
        replay.feed(protocol.split.end)
        return {**metrics, **protocol.record(against.description, batch)}

    def _tgb_negatives(self, protocol: Protocol, part: str) -> ListedNegatives:
        dataset: Any = self._tgb
        sampler, events = dataset.negative_sampler, protocol.stream[protocol.split.test]
        if sampler.eval_set.get(part) is None:
            getattr(dataset, f"load_{part}_ns")()

        def lists(rows: np.ndarray) -> list[list[int]]:
            asked = events[rows]
            key = self._terms(asked.src, asked.dst, asked.time)
            return sampler.query_batch(*key, split_mode=part)

        return ListedNegatives(events, lists, f"py-tgb's own, for {dataset.name}")


def evaluate(
    model: Any,
    data: Any,
    protocol: str | None = None,
    *,
    batch_size: int | None = None,
    observed: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Test a link predictor that needs no training, in one call to an `Evaluator`.

    Args:
        model: An object with `score` and `observe`, as `Evaluator` describes.
        data: `Events`, anything that `read_events` takes, or a py-tgb link data set.
        protocol: `"default"`, `"dyglib"` or `"tgb"`.
        batch_size: As in `Evaluator.test`.
        observed: As in `Evaluator.test`.
        **options: The other keywords of `Evaluator`.

    Returns:
        The metrics, as from `Evaluator.test`.

    Examples:
        >>> class Guess:
        ...     def observe(self, src, dst, t): ...
        ...     def score(self, src, dst, t):
        ...         return [0.0] * len(src)
        >>> dgnn_fast.evaluate(Guess(), events)["auc"]
        0.5
    """
    evaluator = Evaluator(data, protocol, **options)
    return evaluator.test(model, batch_size=batch_size, observed=observed)


def _from_tgb(dataset: Any) -> tuple[Events, Split]:
    """Node numbers are the data set's own ids, so that its negatives need no translation."""
    table = dataset.full_data
    if "edge_type" in table:
        raise InputError(f"{dataset.name} has edge types; only the tgbl- data sets are supported")
    order = np.argsort(table["timestamps"], kind="stable")
    src, dst, times = (table[name][order] for name in ("sources", "destinations", "timestamps"))
    ids, clock = NodeIds(), Clock(int(times[0]))
    ids.add(np.arange(max(src.max(), dst.max()) + 1))
    features = FeatureTable.from_matrix(table["edge_feat"].reshape(len(src), -1))[order]
    train_end = int(dataset.train_mask.sum())
    split = Split(train_end, train_end + int(dataset.val_mask.sum()), len(src))
    return Events(src, dst, clock.offsets(times), features, ids, clock), split
