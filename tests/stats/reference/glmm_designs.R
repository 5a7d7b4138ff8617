# Simulates the tables in glmm_design_counts.csv and writes glmer's answers to glmm_design_lme4.csv.
# Run from this folder: Rscript glmm_designs.R   (lme4 1.1-31)
library(lme4)
set.seed(2)

# Each donor gives `visits` samples. A batch holds four samples, or about that many.
design <- function(kind, donors) {
  visits <- switch(kind, repeated = , time_course = 3, three_groups = , trait = , confounded = ,
                   split = , lost = 1, 2)
  donors <- donors * if (visits == 1) 2 else 1
  rows <- expand.grid(visit = seq_len(visits) - 1, donor = seq_len(donors) - 1)
  rows$sample <- seq_len(nrow(rows)) - 1
  batches <- max(2, nrow(rows) %/% 4)
  rows$batch <- switch(kind,
    paired = rows$donor %% batches,
    paired_alone = rows$sample,
    sample(rows$sample %% batches)
  )
  group <- switch(kind, three_groups = , lost = rows$donor %% 3, repeated = rows$donor %% 2,
                  if (visits > 1) rows$visit else rows$donor %% 2)
  rows$first <- as.numeric(group == 1)
  rows$last <- as.numeric(group == max(group))
  rows$age <- round(50 + 10 * rnorm(donors)[rows$donor + 1] + 15 * (kind == "confounded") * group)
  if (kind == "trait") rows$last <- round(rnorm(nrow(rows)), 2)
  if (grepl("split", kind)) rows <- rbind(rows, transform(rows, batch = (batch + 1) %% batches))
  rows
}

kinds <- read.csv(strip.white = TRUE, text = "
  kind,           tested,     adjusted, donor
  paired,         last,       ,         TRUE
  paired_crossed, last,       ,         TRUE
  paired_alone,   last,       ,         TRUE
  paired_split,   last,       age,      TRUE
  paired_lost,    last,       age,      TRUE
  repeated,       last,       ,         TRUE
  time_course,    first last, ,         TRUE
  three_groups,   first last, ,         FALSE
  trait,          last,       ,         FALSE
  confounded,     last,       age,      FALSE
  split,          last,       age,      FALSE
  lost,           first last, age,      FALSE
")
settings <- read.csv(strip.white = TRUE, text = "
  setting,     donors, cells, logit, effect, sample_sd, batch_sd, donor_sd
  typical,         10,   500,  -2.5,    0.7,       0.5,      0.4,      0.6
  rare,            10,   500,  -6.0,      1,       0.5,      0.4,      0.6
  donors_alike,     8,   500,    -2,    0.3,       0.6,        0,        0
  donors_only,      8,  2000,    -3,    0.2,         0,        0,      1.5
  few,              4,   500,    -2,      1,       0.4,      0.3,      0.5
")
cases <- rbind(merge(settings, kinds), data.frame(
  setting = "many", donors = 150, cells = 50, logit = -2, effect = 0.15, sample_sd = 0.5,
  batch_sd = 0.4, donor_sd = 0.6, kind = "paired_crossed", tested = "last", adjusted = "", donor = TRUE
))

control <- glmerControl(optimizer = "bobyqa", calc.derivs = FALSE)
counts <- answers <- NULL
for (case in split(cases, seq_len(nrow(cases)))) {
  rows <- design(case$kind, case$donors)
  effects <- function(code, sd) rnorm(max(code) + 1, sd = sd)[code + 1]
  logit <- case$logit + case$effect * rows$last + 0.02 * (rows$age - 50) * nzchar(case$adjusted) +
    effects(rows$sample, case$sample_sd) + effects(rows$batch, case$batch_sd) +
    effects(rows$donor, case$donor_sd)
  rows$n <- rpois(nrow(rows), case$cells)
  if (grepl("lost", case$kind)) rows$n[sample(nrow(rows), nrow(rows) %/% 4)] <- 0
  rows$y <- rbinom(nrow(rows), rows$n, plogis(logit))

  terms <- c("(1 | batch)", "(1 | sample)", if (case$donor) "(1 | donor)",
             if (nzchar(case$adjusted)) "scale(age)")
  fit <- function(terms) {
    glmer(reformulate(terms, "cbind(y, n - y)"), subset(rows, n > 0), binomial, control)
  }
  null <- fit(terms)
  full <- fit(c(terms, strsplit(case$tested, " ")[[1]]))
  counts <- rbind(counts, cbind(case = NROW(answers), subset(rows, select = -visit)))
  answers <- rbind(answers, data.frame(
    case = NROW(answers), case[c("kind", "setting", "tested", "adjusted", "donor")],
    statistic = round(2 * c(logLik(full) - logLik(null)), 5),
    coefficient = round(fixef(full)[["last"]], 5)
  ))
}
write.csv(counts, "glmm_design_counts.csv", row.names = FALSE, quote = FALSE)
write.csv(answers, "glmm_design_lme4.csv", row.names = FALSE, quote = FALSE)
