from masa.core.budgets import Budget
from masa.wrappers.constrained import ConstrainedMarkovGameEnv

__all__ = ["Budget", "ConstrainedMarkovGameEnv"]
