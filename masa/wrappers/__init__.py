"""The layers that go on top of a simulator: labels, budgets and attacks."""
