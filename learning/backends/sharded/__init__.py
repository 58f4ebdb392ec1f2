"""Several GPUs of one machine, under torchrun and FSDP2."""
