"""One module for each format, with a function `read`, imported only when a model needs it."""
