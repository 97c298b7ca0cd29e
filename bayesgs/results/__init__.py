"""Tables and arrays, from stored draws."""
