"""The discrete block: exact local computation on tables."""
