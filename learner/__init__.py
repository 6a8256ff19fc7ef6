"""The learner loop, its replay, and the algorithms."""
