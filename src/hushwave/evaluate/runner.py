"""Scoring of every utterance of an evaluation, in parallel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from hushwave.evaluate.results import Results
from hushwave.evaluate.systems import Utterance
from hushwave.metrics.registry import Scorer, UtteranceScores
from hushwave.parallel import create_process_pool

_MIN_UTTERANCES_PER_WORKER = 8  # Fewer would not amortize the second that a worker takes to start.


def _score_utterance(scorers: Sequence[Scorer], utterance: Utterance) -> list[UtteranceScores]:
    clean, estimates = utterance.load_signals()
    return [scorer.score_utterance(utterance.stem, clean, estimates) for scorer in scorers]


def score_utterances(
    utterances: Sequence[Utterance],
    scorers: Sequence[Scorer],
    results: Results,
    max_workers: int,
    on_progress: Callable[[], None],
) -> None:
    """Run every system and scorer on every utterance, and add the scores to `results`.

    Args:
        utterances: The files to score.
        scorers: The scorers of `results.metrics`.
        results: Receives the scores, in the order of `utterances`.
        max_workers: The maximum number of worker processes.
        on_progress: Called after each utterance.

    Raises:
        HushwaveError: If a file is unreadable or has the wrong duration.
    """
    score_utterance = partial(_score_utterance, scorers)
    worker_count = min(max_workers, len(utterances) // _MIN_UTTERANCES_PER_WORKER)
    with ExitStack() as stack:
        outcomes: Iterator[list[UtteranceScores]] = map(score_utterance, utterances)
        if worker_count > 1 and all(scorer.single_threaded for scorer in scorers):
            pool = create_process_pool(worker_count)
            stack.callback(pool.shutdown, cancel_futures=True)
            outcomes = pool.map(score_utterance, utterances, chunksize=2)
        for utterance, by_scorer in zip(utterances, outcomes, strict=True):
            for utterance_scores in by_scorer:
                results.add_scores(utterance.stem, utterance_scores)
            on_progress()
