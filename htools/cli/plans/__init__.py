"""What the commands that plan moves share."""
