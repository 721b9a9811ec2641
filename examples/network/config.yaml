audits:
  training:
    command: "{python} network.py"
    inputs: [network.py]
    checkpoints: "weights.{round}.npz"
    vary: {threads: [1, 2]}
    repeats: 1
    rules: [{scaled: 1e-5}]

checks:
  gradients: {result: build/gradients.json}
  shadow: {result: build/shadow.json}
  layers: {result: build/layers.json}
  # The same three with a planted fault.
  gradients_faulty: {result: build/gradients_faulty.json, expect: different}
  shadow_faulty: {result: build/shadow_faulty.json, expect: different}
  layers_faulty: {result: build/layers_faulty.json, expect: different}
