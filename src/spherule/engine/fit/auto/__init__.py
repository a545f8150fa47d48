"""What each `auto` becomes."""
