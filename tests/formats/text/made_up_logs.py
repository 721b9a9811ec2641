"""Seeded pairs of logs with all that a reader must tell apart, for holding two paths together."""

import random

PROSE = [
    *("Time step {i} starts", "Solving for p, initial = {f}, final = {f}, iterations {i}"),
    *("Exchanging halos with all neighbours", "energy {f}", "step {i} loss {f}", "", "   "),
    *("\tindented by a tab {f}", "at 12:{i}:07 wrote out_{i}.dat in {f}s", "E = {f} eV, {i}days"),
    *("INFO: rank {i} of 4", "-----", "*******", "*** step {i} ***", "Δt = {f} µs", "v1.10.{i}"),
    "\x1b[1mloss\x1b[0m {f}",
]
RARE = [
    *("step x y", "# t, x, y", "(s) (m) (m)", "ITEM: ATOMS id x", "a  b 1  c 2", "x y a***{i}"),
    *("{i} {f} {f}", "{i} {f} {f}", "{i} {f} {f}", "H {f} {f}", "H {f}", "{f}", "{i} *** {f}"),
    *("WARNING: slow", "=====", "x = ***", "{i}\t\t{f}", "a\tb\tc", "a\t\tc", "\t{f}\t{f}"),
    *("wide\xa0blank {f}", "e\u0301 {f}", "unset \0 {i}", "a<ignored>b", "<empty> {f}", "\f"),
    *("{f}-{i}", "1.5E+002.5E+00", "seed 123456789012345678901234{i}", "x nan -inf Infinity"),
    *("tiny 3.14-114 1e-320", "ÉNERGIE: a b", "{i} {i} \x1b[0m", "lone\rreturn", "lat\udce9n {f}"),
]
RULES = [
    *({}, {"rtol": 1e-9}, {"rtol": 1e-9}, {"only": "*"}, {"atol": 1e-3, "integers": True}),
    *({"rtol": 1e-9, "ignore_lines": "halos|^-"}, {"ignore_text": r"at (\d+):(\d+)|energy (\S+)"}),
    {"ignore_lines": "INFO", "ignore_text": [r"(step) (\d+)", r"in (\S+)"], "scaled": 1e-9},
]


def layouts(chance: random.Random, count: int) -> list[str]:
    """Runs of prose, between which stand rare lines that may or may not make a table."""
    kinds, lines = chance.sample(PROSE, chance.randint(1, 8)), []
    while len(lines) < count:
        lines += chance.choices(kinds, k=chance.choice([3, 30, 100]))
        for rare in chance.choices(RARE, k=chance.randint(1, 4)):
            lines += [rare] * chance.choice([1, 1, 1, 2, 3])
    return lines


def printed(lines: list[str], seed: int, error: float) -> list[str]:
    """Fill in the numbers. One fraction in four is off by up to `error` of itself."""
    chance, filled = random.Random(seed), []
    form = chance.choice(["{:.16e}", "{!r}", "{:g}", "{:12.5f}", "{:.21e}"])
    for line in lines:
        while "{f}" in line:
            value = chance.uniform(-9, 9) * (1 + error * max(chance.uniform(-3, 1), 0))
            line = line.replace("{f}", form.format(value), 1)
        filled.append(line.replace("{i}", str(chance.randrange(50))))
    return filled


def logs(seed: int, count: int = 250) -> tuple[list[bytes], dict[str, object]]:
    """Return a reference, a candidate and a control, and rules under which to compare them."""
    chance = random.Random(seed)
    lines, ending = layouts(chance, count), chance.choice(["\n", "\n", "\r\n"])
    errors = 0, chance.choice([0, 1e-15, 1e-15, 1e-3]), 1e-15
    sides = [printed(lines, seed, error) for error in errors]
    for _ in range(chance.choice([0, 0, 1, 5])):
        place = chance.randrange(len(sides[1]))
        added = printed(chance.choices(PROSE, k=chance.randint(0, 3)), place, 0)
        sides[1][place : place + chance.randint(0, 3)] = added
    files = [(ending.join(side) + ending).encode(errors="surrogateescape") for side in sides]
    return files, chance.choice(RULES)
