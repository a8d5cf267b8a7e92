"""What a question is about: a node's name, or any expression in the model's nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.api.quantity import Quantity
from previse.errors import ModelError, located
from previse.inference.binding.values import size_of
from previse.inference.building.program import Prediction, Variable
from previse.inference.integration.collapsed import Collapsed
from previse.inference.solution import Solution, pick
from previse.language.expressions import Expression, names_in, normalise
from previse.language.graph import Node
from previse.language.reader import read_expression


def as_variable(solution: Solution, target: Any) -> Variable:
    variables, evaluator = solution.program.variables, solution.program.evaluator
    if isinstance(target, Quantity):
        whole = target.variable
        whole = (
            variables[whole.node.name] if whole.node.name in variables else as_variable(solution, whole.node.definition)
        )
        return Variable(whole.node, target.axes, pick(whole.content, target.elements))
    if not isinstance(target, str | Expression):
        raise ModelError('a target is a name or an expression, as in "total", "rate[3]" or "sum(rate)".')
    text = target if isinstance(target, str) else repr(target)
    if normalise(text) in variables:
        return variables[normalise(text)]
    with located(text), np.errstate(all="ignore"):
        expression = read_expression(target, set(evaluator.graph.nodes)) if isinstance(target, str) else target
        for each in names_in(expression):
            if each.kind == "node" and each.name in evaluator.graph.mixed and each.name not in evaluator.values:
                raise ModelError(
                    f"{each.name} goes by discrete states. Define the quantity in the model, or use draws."
                )
            if each.kind == "node" and each.name not in evaluator.values and not evaluator.graph.is_derived(each.name):
                solution.known_name(each.name)
                raise ModelError(
                    f"{each.name} is only predicted. To compute with it, define the quantity in the model."
                )
            if each.kind == "data" and not evaluator.reader.has(each.name):
                solution.known_name(each.name)
        value = evaluator.continued(evaluator.reader).number(expression)
    return Variable(Node("quantity", expression), value.axes, value.flat)


def single_target(solution: Solution, target: Any) -> Any:
    variable = as_variable(solution, target)
    if size_of(variable.axes) != 1 or isinstance(variable.content, Prediction):
        raise ModelError(
            f'the target must be one quantity made of second-order nodes, such as "sum({target})" or "{target}[label]".'
        )
    return variable.content


def outer_variable(solution: Collapsed, target: Any) -> Variable | None:
    """The target, if it is made of the integrated unknowns alone."""
    try:
        return as_variable(solution.outer, target)
    except (ModelError, KeyError):
        return None
