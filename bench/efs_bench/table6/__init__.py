"""`efs-bench table6`: the paper's timing table, measured here for efs-fast and for a plain pipeline."""

STAGES = {
    "video_reading": "Video Reading",
    "vision_signal": "Vision Signal",
    "semantic_signal": "Semantic Signal",
    "selection": "EFS Selection",
}
# The mean seconds of Video-MME's three classes.
LENGTHS = {"short": 81, "medium": 520, "long": 2470}

# Table 6 of arXiv 2603.00983: seconds for short, medium, long and overall.
PAPER = {
    "video_reading": (1.45, 9.40, 48.94, 19.93),
    "vision_signal": (1.16, 7.45, 33.75, 14.12),
    "semantic_signal": (1.34, 8.48, 40.75, 16.85),
    "selection": (0.03, 0.16, 0.95, 0.38),
    "total": (4.0, 25.5, 124.4, 51.3),
    "answering": (2.39, 2.99, 3.51, 2.97),
}
