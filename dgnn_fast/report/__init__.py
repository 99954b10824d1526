"""What a run shows to people: tables, plots and report.html."""
