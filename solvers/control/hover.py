"""The `hover` controller."""

from uavsim.problems import Action, Observation


class HoverController:
    """Command nothing, so that each controlled UAV stays at its initial position."""

    problem_kind = "control"
    action_names = ()

    def __call__(self, observation: Observation) -> Action:
        return {}
