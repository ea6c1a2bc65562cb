"""The redistribution of training samples between UAVs: the problem, its evaluator and its file format."""

from uavsim.problems.redistribution.decision import ExchangeDecision, decide_exchange
from uavsim.problems.redistribution.evaluator import ExchangeEvaluation, evaluate_exchange
from uavsim.problems.redistribution.files import read_redistribution
from uavsim.problems.redistribution.generate import random_redistribution
from uavsim.problems.redistribution.problem import Exchange, RedistributionProblem, redistributes

__all__ = [
    "Exchange",
    "ExchangeDecision",
    "ExchangeEvaluation",
    "RedistributionProblem",
    "decide_exchange",
    "evaluate_exchange",
    "random_redistribution",
    "read_redistribution",
    "redistributes",
]
