from masa.wrappers.labelled import LabelledParallelEnv

__all__ = ["LabelledParallelEnv"]
