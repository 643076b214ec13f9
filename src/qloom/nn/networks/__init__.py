"""The dense and convolutional networks of the classical encoders, on the CPU and on a GPU."""
