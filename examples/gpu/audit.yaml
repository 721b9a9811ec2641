# NumPy on the CPU against an OpenCL kernel. It needs pyopencl. From the repository's root:
#   reprokit audit examples/gpu/audit.yaml                         both audits
#   reprokit audit examples/gpu/audit.yaml results/opencl/passed   without a GPU, on PoCL
audits:
  gpu: &nbody
    command: '"{python}" nbody.py {backend} {device}'
    inputs: [examples/gpu/nbody.py]
    checkpoints: "bodies.{round}.npz"
    vary:
      backend:
        numpy: {device: cpu}
        opencl: {device: gpu}
    rules:
      # A sum of 512 terms in another order moves by about sqrt(512) of float32's 1.2e-7.
      # Near zero a relative tolerance means nothing, so the error counts against the array's scale.
      # Repeats get no tolerance, or this would excuse a race.
      - {scaled: 1e-5, when: backend}

  opencl:
    <<: *nbody
    vary:
      backend: [numpy, opencl]
      device: [cpu]
