"""A small C solver with a history."""

import subprocess

SOLVER = """\
#include <stdio.h>
int main(void) {
    double x = 0.25;
    for (int round = 1; round <= 4; round++) {
        x = 3.5 * x * (1 - x);
        char name[20];
        sprintf(name, "x.%d.txt", round);
        fprintf(fopen(name, "w"), "x\\n%.17g\\n", x);
    }
}
"""
CHANGED = SOLVER.replace("3.5 *", "(round < 3 ? 3.5 : 3.6) *")
BROKEN = SOLVER.replace("double", "doubel")


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", self.folder, *who, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, source, subject, tag=None):
        (self.folder / "solver.c").write_text(source)
        self.git("add", "solver.c")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        if tag:
            self.git("tag", "--annotate", "--message", tag, tag)
        return self.git("rev-parse", "HEAD")
