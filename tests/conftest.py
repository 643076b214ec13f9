import os

import torch

if not torch.cuda.is_available():
    # Triton then runs the GPU's kernels on CPU tensors.
    os.environ["TRITON_INTERPRET"] = "1"
