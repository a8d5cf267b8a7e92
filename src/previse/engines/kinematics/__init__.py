"""Sources, and the ways in which they revise a second-order block."""
