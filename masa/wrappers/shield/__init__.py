"""The shield, which overrides actions that would leave no way to keep the budgets."""
