"""What is believed after an update, and the questions that it answers."""
