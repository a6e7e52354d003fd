"""A video's first question against further ones, in a warm process."""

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


def time_questions(
    selector: Selector, video: Path, k: int, rounds: int, questions: list[str] = QUESTIONS
) -> tuple[Selection, float, float]:
    """The first answer, its seconds, and the median seconds of further ones. Needs an empty cache."""
    selector.warm_up()
    answers, seconds = [], []
    for n in range(1 + rounds):
        began = perf_counter()
        answers.append(selector.select(video, questions[n % len(questions)], k))
        seconds.append(perf_counter() - began)
    return answers[0], seconds[0], median(seconds[1:])
