"""How many samples and cells does a single-cell study need?"""
