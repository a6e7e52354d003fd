"""Time a video's first question and further ones, with the models already loaded."""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter

from efs_fast import Selection, Selector

QUESTIONS = [
    "What is the dog chewing?",
    "How many bottles are on the table?",
    "What colour is the bird?",
    "Which command is typed in the terminal?",
    "When does the red car pass?",
]


def new_questions(questions: list[str] = QUESTIONS) -> Iterator[str]:
    """Yield the questions in turn, each time with another number. A repeated one would not be encoded."""
    return (f"{question[:-1]} ({number})?" for number, question in enumerate(cycle(questions)))


def time_questions(
    selector: Selector, video: Path, k: int, rounds: int, questions: list[str] = QUESTIONS
) -> tuple[Selection, float, float]:
    """Time the first question about a video, and then further questions about its full index.

    Args:
        selector: A selector that has no index of the video, in memory or in its cache.
        video: Path of the video file.
        k: Number of frames to pick.
        rounds: Number of further questions.
        questions: The questions to cycle through.

    Returns:
        The first selection, its time in seconds, and the median seconds of the further questions.
    """
    selector.warm_up()
    answers, seconds = [], []
    for question in islice(new_questions(questions), 1 + rounds):
        began = perf_counter()
        answers.append(selector.select(video, question, k))
        seconds.append(perf_counter() - began)
        selector.index(video)
    return answers[0], seconds[0], median(seconds[1:])
