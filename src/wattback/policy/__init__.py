"""What a policy sees, and what it may ask for. Replay and the live loop call the same objects."""
