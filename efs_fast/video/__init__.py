"""Reading videos: timeline, plan, decoder, picture."""
