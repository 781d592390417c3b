"""Layers of networks. `data_format` says whether channels come after the batch axis or last."""
