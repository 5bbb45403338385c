# Laid over compose.yaml. The host needs NVIDIA's driver and container toolkit.
services:
  node:
    build:
      args: { DEVICE: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
