# Simulates the tables in glmm_counts.csv and writes glmer's answers to glmm_lme4.csv.
# Run from this folder: Rscript glmm.R   (lme4 1.1-31)
library(lme4)
set.seed(1)

design <- function(kind, samples) {
  sample <- seq_len(samples) - 1
  batches <- max(2, samples %/% 4)
  dealt <- (sample %/% 2) %% batches
  rows <- switch(kind,
    nested = data.frame(sample, batch = dealt),
    batched_by_condition = data.frame(sample, batch = 2 * (sample %/% 4) + sample %% 2),
    batch_per_sample = data.frame(sample, batch = sample),
    single_batch = data.frame(sample, batch = 0),
    crossed = data.frame(sample, batch = c(dealt, (dealt + 1) %% batches))
  )
  transform(rows, tested = sample %% 2)
}

settings <- read.csv(strip.white = TRUE, text = "
  setting,     samples, cells, logit, effect, sample_sd, batch_sd
  typical,          20,   500,  -2.5,    0.7,       0.7,      0.4
  rare,             20,   500,  -6.5,      1,       0.7,      0.4
  no_spread,        12,   500,    -2,    0.1,         0,        0
  huge_spread,      20,  2000,    -3,      2,         3,        1
  two_a_group,       4,   500,    -2,      1,       0.5,      0.3
  few_cells,        20,    10,    -1,      1,       0.5,      0.5
  many_cells,       10, 50000,    -2,    0.5,       0.3,      0.6
  separated,        12,   500,    -4,    -40,       0.7,      0.4
  one_occupied,     12,   500,    -3,      0,         0,        0
")
kinds <- c("nested", "batched_by_condition", "batch_per_sample", "single_batch", "crossed")
cases <- rbind(merge(settings, data.frame(kind = kinds)), data.frame(
  setting = "many_samples", samples = 1000, cells = 50, logit = -2, effect = 0.15,
  sample_sd = 0.7, batch_sd = 0.4, kind = "nested"
))

control <- glmerControl(optimizer = "bobyqa", calc.derivs = FALSE, check.nlev.gtr.1 = "ignore")
counts <- answers <- NULL
for (case in split(cases, seq_len(nrow(cases)))) {
  rows <- design(case$kind, case$samples)
  logit <- case$logit + case$effect * rows$tested +
    rnorm(case$samples, sd = case$sample_sd)[rows$sample + 1] +
    rnorm(case$samples, sd = case$batch_sd)[rows$batch + 1]
  rows$n <- rpois(nrow(rows), case$cells)
  rows$y <- rbinom(nrow(rows), rows$n, plogis(logit))
  if (case$setting == "one_occupied") rows$y[rows$sample != 1] <- 0

  null <- glmer(cbind(y, n - y) ~ (1 | batch) + (1 | sample), rows, binomial, control)
  full <- update(null, . ~ . + tested)
  counts <- rbind(counts, cbind(case = NROW(answers), rows))
  answers <- rbind(answers, data.frame(
    case = NROW(answers), kind = case$kind, setting = case$setting,
    statistic = round(2 * c(logLik(full) - logLik(null)), 5),
    coefficient = round(fixef(full)[["tested"]], 5)
  ))
}
write.csv(counts, "glmm_counts.csv", row.names = FALSE, quote = FALSE)
write.csv(answers, "glmm_lme4.csv", row.names = FALSE, quote = FALSE)
