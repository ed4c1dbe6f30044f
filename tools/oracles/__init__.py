"""Recording the outside results that the tests compare with."""
