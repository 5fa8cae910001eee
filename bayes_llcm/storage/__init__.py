"""The saved-model format: JSON and safetensors, and no pickle."""
