"""Parameter studies: grids, seeds, resuming, and execution on joblib or Dask."""

lazy from uavsim.studies.planning import StudyPlan, plan_study
lazy from uavsim.studies.runner import run_study
lazy from uavsim.studies.schema import StudyConfig, StudySource, load_study

__all__ = ["StudyConfig", "StudyPlan", "StudySource", "load_study", "plan_study", "run_study"]
