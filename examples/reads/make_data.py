"""Writes seeded toy data: a genome of 40 kb with a repeat, its transcripts, and two samples.

Sample A has 10.5 million bases, just over the batch that bwa takes for each thread. B fits in one.
"""

import gzip
import random
from pathlib import Path

LENGTH = 150
chance, data = random.Random(1), Path("data")
data.mkdir(exist_ok=True)

genome = "".join(chance.choices("ACGT", k=39000))
genome = genome[:20000] + genome[5000:6000] + genome[20000:]
lines = (f"{genome[i : i + 60]}\n" for i in range(0, len(genome), 60))
(data / "genome.fa").write_text(">chr1\n" + "".join(lines))
transcripts = (f">tx{i}\n{genome[i * 1500 : i * 1500 + 4000]}\n" for i in range(24))
(data / "tx.fa").write_text("".join(transcripts))

for name, pairs in (("A", 35000), ("B", 2000)):
    bases = list(genome)
    for position in chance.sample(range(len(genome)), 40):
        bases[position] = chance.choice([base for base in "ACGT" if base != bases[position]])
    sample, ends = "".join(bases), ([], [])
    for i in range(pairs):
        size = max(160, int(chance.gauss(350 + 100 * i / pairs, 40)))
        start = chance.randrange(len(sample) - size)
        fragment = sample[start : start + size]
        reverse = fragment[::-1].translate(str.maketrans("ACGT", "TGCA"))
        for reads, strand in zip(ends, (fragment, reverse), strict=True):
            reads.append(f"@{name}{i}\n{strand[:LENGTH]}\n+\n{'I' * LENGTH}\n")
    for end, reads in enumerate(ends, 1):
        packed = gzip.compress("".join(reads).encode(), 1, mtime=0)
        (data / f"{name}_{end}.fq.gz").write_bytes(packed)
