# Simulates the cells in reml_cells.csv and writes lmer's answers to reml_lme4.csv.
# Run from this folder: Rscript reml.R   (lme4 1.1-31)
library(lme4)
set.seed(1)

spreads <- list(typical = c(0.7, 0.5), none = c(0, 0), huge = c(20, 8)) # sample, batch
cells <- answers <- NULL
for (kind in c("nested", "crossed", "batches_in_samples", "batch_per_sample", "single_batch")) {
  sample <- sample(0:11, 150, replace = TRUE, prob = 1:12)
  half <- rbinom(150, 1, 0.5)
  batch <- switch(kind,
    nested = sample %/% 3,
    crossed = (sample + half) %% 5,
    batches_in_samples = 2 * sample + half,
    batch_per_sample = sample,
    single_batch = 0 * sample
  )
  values <- sapply(spreads, function(sd) {
    round(3 + rnorm(12, sd = sd[1])[sample + 1] + rnorm(24, sd = sd[2])[batch + 1] + rnorm(150), 3)
  })
  model <- value ~ (1 | batch) + (1 | sample)
  if (kind == "single_batch") model <- value ~ (1 | sample)
  fits <- apply(values, 2, function(value) {
    lmer(model, data.frame(value, sample, batch), control = lmerControl(optimizer = "bobyqa"))
  })
  cells <- rbind(cells, data.frame(kind, sample, batch, values))
  answers <- rbind(answers, data.frame(kind, round(data.frame(
    centre = sapply(fits, fixef),
    batch_variance = sapply(fits, function(fit) sum(VarCorr(fit)$batch)),
    sample_variance = sapply(fits, function(fit) sum(VarCorr(fit)$sample)),
    residual_variance = sapply(fits, sigma)^2,
    criterion = sapply(fits, REMLcrit),
    covariance = cov(sapply(fits, residuals))
  ), 6)))
}
write.csv(cells, "reml_cells.csv", row.names = FALSE, quote = FALSE)
write.csv(answers, "reml_lme4.csv", row.names = FALSE, quote = FALSE)
