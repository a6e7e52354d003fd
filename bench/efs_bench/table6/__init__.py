"""`efs-bench table6`: the paper's timing table, measured here for efs-fast and for a plain pipeline."""

STAGES = {
    "video_reading": "Video Reading",
    "vision_signal": "Vision Signal",
    "semantic_signal": "Semantic Signal",
    "selection": "EFS Selection",
}
# The mean video length in seconds for each of Video-MME's three duration classes.
LENGTHS = {"short": 81, "medium": 520, "long": 2470}

# Table 6 of arXiv 2603.00983: seconds for short, medium and long. Its overall column is their mean.
PAPER = {
    "video_reading": (1.45, 9.40, 48.94),
    "vision_signal": (1.16, 7.45, 33.75),
    "semantic_signal": (1.34, 8.48, 40.75),
    "selection": (0.03, 0.16, 0.95),
    "total": (4.0, 25.5, 124.4),
    "answering": (2.39, 2.99, 3.51),
}
