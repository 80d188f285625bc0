"""The main job: every attack that applies, and what each does to the return and the budgets."""
