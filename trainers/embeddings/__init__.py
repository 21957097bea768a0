"""Embedding tables. A model declares the tables that it needs, and does not know how they are stored."""
