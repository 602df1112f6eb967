"""Finding the peak of Eq. 1 where no closed form gives it."""
