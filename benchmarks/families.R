# One BGLR chain of a kernel model: Rscript families.R FOLDER RESPONSE RECORDS FIXED SCALE ITERATIONS BURN_IN SEED
# Prints the seconds that BGLR() took, and writes the kernel's values. Both priors are IG(5, SCALE).
suppressMessages(library(BGLR))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.numeric(arguments[3:8])
n <- sizes[1]
read <- function(name, count) readBin(file.path(arguments[1], paste0(name, ".bin")), "double", count)
y <- read("y", n)
decomposed <- eigen(matrix(read("k", n * n), n), symmetric = TRUE)
terms <- list(list(V = decomposed$vectors, d = decomposed$values, model = "RKHS", df0 = 5, S0 = sizes[3]))
if (sizes[2] > 0) terms[[2]] <- list(X = matrix(read("x", n * sizes[2]), n), model = "FIXED")
a <- b <- NULL
if (arguments[2] == "censored") {
  ended <- y == max(y)
  a <- ifelse(ended, y, NA)
  b <- ifelse(ended, Inf, NA)
  y[ended] <- NA
}
set.seed(sizes[6])
prefix <- file.path(arguments[1], paste0("chain", sizes[6], "_"))
seconds <- system.time(fit <- BGLR(
  y, if (arguments[2] == "ordinal") "ordinal" else "gaussian", a, b, terms,
  nIter = sizes[4], burnIn = sizes[5], df0 = 5, S0 = sizes[3], verbose = FALSE, saveAt = prefix
))[["elapsed"]]
writeBin(as.vector(fit$ETA[[1]]$u), paste0(prefix, "u.bin"))
cat(seconds)
