"""A run's folder, its files sorted into rounds, and golden copies of them."""
