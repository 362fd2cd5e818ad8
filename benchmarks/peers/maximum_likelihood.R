# Rscript maximum_likelihood.R FOLDER: fits each model in FOLDER/models.json, and prints the estimates as JSON.
suppressPackageStartupMessages({
  library(jsonlite)
  library(lme4)
  library(glmmTMB)
})
invisible(Sys.setlocale("LC_COLLATE", "C")) # levels in Postfit's order
folder <- commandArgs(TRUE)[1]

estimate <- function(model) {
  data <- read.csv(file.path(folder, paste0(model$number, ".csv")), na.strings = "", stringsAsFactors = TRUE)
  data$.weights <- if (is.null(model$weights)) 1 else data[[model$weights]]
  formula <- as.formula(model$formula)
  grouped <- length(findbars(formula)) > 0
  family <- switch(model$family,
    gaussian = gaussian(), binomial = binomial(model$link), poisson = poisson(),
    gamma = Gamma(model$link), inverse_gaussian = inverse.gaussian("log"),
    negative_binomial = nbinom2(), student_t = t_family()
  )
  if (model$family %in% c("negative_binomial", "student_t") || (grouped && model$family == "gamma")) {
    tool <- "glmmTMB"
    table <- coef(summary(glmmTMB(formula, data, family, weights = .weights)))$cond
  } else if (grouped && model$family == "gaussian") {
    tool <- "lmer"
    table <- coef(summary(lmer(formula, data, weights = .weights)))
  } else if (grouped) {
    tool <- "glmer"
    # The Laplace approximation is biased in small groups, and quadrature takes a single intercept only.
    bars <- findbars(formula)
    nodes <- if (length(bars) == 1 && identical(bars[[1]][[2]], 1)) 25 else 1
    table <- coef(summary(glmer(formula, data, family, weights = .weights, nAGQ = nodes)))
  } else if (model$family == "gaussian") {
    tool <- "lm"
    table <- coef(summary(lm(formula, data, weights = .weights)))
  } else {
    tool <- "glm"
    table <- coef(summary(glm(formula, family, data, weights = .weights, control = list(maxit = 200))))
  }
  list(tool = unbox(tool), estimate = unname(table[, 1]), se = unname(table[, 2]))
}

models <- read_json(file.path(folder, "models.json"))
found <- lapply(models, function(model) suppressMessages(suppressWarnings(estimate(model))))
cat(toJSON(found, digits = NA, na = "null"))
