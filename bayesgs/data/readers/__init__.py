"""Files as breeders keep them."""
