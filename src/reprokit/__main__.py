from reprokit.cli import run

run()
