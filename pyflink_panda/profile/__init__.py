"""What each operator costs: from the pilot, from hints, or estimated."""
