"""Looking without computing: plans, stores and failures, as plain data."""
