"""The process that serves as a rank. Importing this does not import torch."""
