audits:
  files: &solver
    command: python write.py {pieces}
    inputs: [write.py]
    vary: {pieces: [2, 4]}
    repeats: 1
    checkpoints: ["state.{round}.npy"]
    outputs: ["u.*.npy", atoms.csv, log.txt, fields.h5]
    rules:
      - stitch: "u.{rank}.npy"
      - {match: atoms.csv, key: id}
      - {match: log.txt, ignore_lines: ^took}
    golden: files
  hashes:
    <<: *solver
    golden: hashes
