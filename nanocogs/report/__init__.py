"""The report: tables, figures and comparisons of a user's runs."""
