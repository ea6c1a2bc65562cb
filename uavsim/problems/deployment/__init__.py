"""The deployment of one model as pipelines over hosts: the problem, its evaluator and its file format."""

from uavsim.problems.deployment.decision import DeploymentDecision, decide_deployment
from uavsim.problems.deployment.evaluator import DeploymentEvaluation, evaluate_deployment
from uavsim.problems.deployment.files import read_deployment
from uavsim.problems.deployment.generate import sample_deployment_problem
from uavsim.problems.deployment.problem import TERMINAL, Deployment, DeploymentProblem, LayerRange, Ranges, deploys

__all__ = [
    "TERMINAL",
    "Deployment",
    "DeploymentDecision",
    "DeploymentEvaluation",
    "DeploymentProblem",
    "LayerRange",
    "Ranges",
    "decide_deployment",
    "deploys",
    "evaluate_deployment",
    "read_deployment",
    "sample_deployment_problem",
]
