"""The vision and relevance models, one file for each family, and what loads and runs them.

transformers reads their weights, which then run in our own plain modules. Importing `pair` loads neither
torch nor transformers.
"""
