"""What budgets are charged: labels, the user's functions, entries of the infos, and temporal rules."""
