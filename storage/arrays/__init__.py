"""The .npy, .npz and safetensors formats."""
