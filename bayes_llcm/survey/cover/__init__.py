"""From labels to the cover of the seabed, by site and year."""
