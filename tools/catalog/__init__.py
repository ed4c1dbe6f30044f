"""Computing the catalogue's footprints, and checking its estimates."""
