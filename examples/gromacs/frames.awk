# Splits the output of `gmx dump` into one table of positions and velocities for each step.
function finish(    i) {
    if (!file) return
    print "x y z vx vy vz" > file
    for (i = 0; i < atoms; i++) print row["x", i], row["v", i] > file
    close(file)
}
/natoms=/ { finish(); gsub(/=/, " "); atoms = $2; file = "frame." $4 ".txt" }
/^ +[xv]\[/ { gsub(/[][={},]/, " "); row[$1, $2] = $3 " " $4 " " $5 }
END { finish() }
