"""The flags of the methods, made from their declarations."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from efs_fast.base.arguments import OneOf
from efs_fast.base.errors import ArgumentError
from efs_fast.methods import DEFAULT_K, DEFAULT_METHOD, METHODS, PAPER_METHOD
from efs_fast.methods.interface import Parameter
from efs_fast.methods.parameters import PARAMETERS, method_for

Values = list[str] | None

_DEFAULT = f"Default: {DEFAULT_METHOD}, or {PAPER_METHOD} if you give a parameter of that."


def ablation_flag(text: str, **more: Any) -> Any:
    """Return a Typer option that `--help` lists with the baselines and ablations."""
    return Option(help=text, rich_help_panel="Baselines and ablations", **more)


def _flag(parameter: Parameter, **more: Any) -> Any:
    choices = f" One of {', '.join(parameter.rule.choices)}." if isinstance(parameter.rule, OneOf) else ""
    default = parameter.none_means if parameter.default is None else parameter.default
    text = f"{parameter.help}{choices} Default: {default}."
    return (
        ablation_flag(text, **more)
        if parameter.ablation
        else Option(help=text, rich_help_panel="Method", **more)
    )


def _with_parameter_flags(base: type, annotate: Callable[[Parameter], Any]) -> Any:
    """Return a subclass of the dataclass `base` with a field for each parameter, None unless it is given."""
    fields = [(name, annotate(parameter), field(default=None)) for name, parameter in PARAMETERS.items()]
    return make_dataclass(base.__name__, fields, bases=(base,), frozen=True)


@dataclass(frozen=True)
class _MethodFlags:
    method: Annotated[
        str | None, Option(help=f"{', '.join(METHODS)}. {_DEFAULT}", metavar="NAME", rich_help_panel="Method")
    ] = None

    def arguments(self, default_method: str = DEFAULT_METHOD) -> dict[str, Any]:
        """Return the method and the parameters that were given, as arguments of `Selector.select`."""
        given = {
            name: _parsed(name, value) for name in PARAMETERS if (value := getattr(self, name)) is not None
        }
        return {"method": method_for(self.method, given, default_method), **given}

    def settings(self, k: int, default_method: str) -> list[dict[str, Any]]:
        """Return the one setting of a job that is no sweep."""
        return [{"k": k, **self.arguments(default_method)}]


def _parsed(name: str, value: Any) -> Any:
    with suppress(ValueError):  # the parameter's own check says what it takes
        return PARAMETERS[name].rule.parse(value)
    return value


@dataclass(frozen=True)
class _SweepFlags:
    k: Annotated[
        Values, Option("-k", "--k", metavar="A,B,...", help=f"How many frames. Default: {DEFAULT_K}.")
    ] = None
    method: Annotated[
        Values,
        Option(
            help=f"To run beside uniform: {', '.join(METHODS)}. {_DEFAULT}",
            metavar="A,B,...",
            rich_help_panel="Method",
        ),
    ] = None
    part_efs: Annotated[
        bool,
        ablation_flag("Also run efs with uniform frames for the questions that the model calls general."),
    ] = False

    def settings(self, default_method: str = DEFAULT_METHOD) -> list[dict[str, Any]]:
        """Return every combination of k, a method and values of that method's own parameters.

        Raises:
            ArgumentError: If a value cannot be read, or no method that runs takes a given flag.
        """
        given = [name for name in PARAMETERS if getattr(self, name)]
        default = PAPER_METHOD if self.part_efs else method_for(None, given, default_method)
        methods = list(dict.fromkeys(["uniform", *(self._values("method", str) or [default])]))
        taken = {name for m in methods for name in METHODS[OneOf(METHODS).check("method", m)].parameters()}
        if unused := [name for name in given if name not in taken]:
            raise ArgumentError(f"none of the methods {', '.join(methods)} takes --{unused[0]}")
        if self.part_efs and "efs" not in methods:
            raise ArgumentError("--part-efs needs efs among the methods")
        return [
            {"k": k, "method": method, **values}
            for k, method in product(self._values("k", int) or [DEFAULT_K], methods)
            for values in self._combinations(method)
        ]

    def _combinations(self, method: str) -> list[dict[str, Any]]:
        """Leave out the values that are the default, so that the results name only what differs."""
        own = METHODS[method].parameters()
        choices = [self._values(name, p.rule.parse, p.none_means) or [p.default] for name, p in own.items()]
        combinations = [
            {name: value for name, value in zip(own, values, strict=True) if value != own[name].default}
            for values in product(*choices)
        ]
        if self.part_efs and method == "efs":
            combinations += [values | {"part_efs": True} for values in combinations]
        return combinations

    def _values(self, name: str, parse: Callable[[str], Any], none_means: str | None = None) -> list[Any]:
        words = [word.strip() for text in getattr(self, name) or [] for word in text.split(",")]
        try:
            return list(dict.fromkeys(None if word == none_means else parse(word) for word in words))
        except ValueError as error:
            raise ArgumentError(f"{name} takes values separated by commas: {error}") from error


def _one_value(parameter: Parameter) -> Any:
    kind = parameter.rule.kind if isinstance(parameter.rule.kind, type) else str  # Typer has no unions
    return Annotated[kind | None, _flag(parameter)]


if TYPE_CHECKING:
    MethodFlags = _MethodFlags
    SweepFlags = _SweepFlags
else:
    # `--method`, and a flag for each parameter.
    MethodFlags = _with_parameter_flags(_MethodFlags, _one_value)
    # The same for `efs eval`, where each flag takes several values.
    SweepFlags = _with_parameter_flags(_SweepFlags, lambda p: Annotated[Values, _flag(p, metavar="A,B,...")])
