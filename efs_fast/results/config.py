"""The record of which models and back ends gave a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """The models and back ends.

    In a result no value is `auto`. `a+b` means that both had a part, for example because stored rows were
    made by another engine. `none` means that the method needed none.

    Attributes:
        preset: `paper`, `lite`, or `custom` for any other pair of models.
        device: `cpu` or `cuda:N`.
        decoder: What decoded the frames.
        engine: What ran the models.
        kernels: The implementation of EFS.
        precision: The models' arithmetic.
        structure_model: The Hub name or folder of the model that tells scenes apart.
        relevance_model: The same for the model that scores frames against the question.
    """

    preset: str
    device: str
    decoder: str
    engine: str
    kernels: str
    precision: str
    structure_model: str
    relevance_model: str


NO_MODELS = Config("none", "cpu", "cpu", "none", "none", "none", "none", "none")
