# Rscript sweeps.R FOLDER METHOD LINES MARKERS. Prints BGLR's own median seconds per iteration.
suppressMessages(library(BGLR))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.numeric(arguments[3:4])
y <- readBin(file.path(arguments[1], "y.bin"), "double", sizes[1])
x <- readBin(file.path(arguments[1], "x.bin"), "double", prod(sizes))
dim(x) <- sizes
printed <- capture.output(invisible(BGLR(
  y, ETA = list(list(X = x, model = arguments[2])), nIter = 25, burnIn = 5,
  saveAt = file.path(arguments[1], "")
)), type = "message")
cat(median(as.numeric(sub(".*Time/Iter=", "", grep("Time/Iter=", printed, value = TRUE)))))
