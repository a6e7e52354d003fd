"""What a question gives back, and the forms in which it is passed on."""
