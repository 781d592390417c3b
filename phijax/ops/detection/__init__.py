"""Object detection. A box is `[x1, y1, x2, y2]` unless stated, and images are NCHW."""
