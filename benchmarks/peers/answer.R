# Times one R peer on one model: Rscript answer.R MODEL.json. run.py describes the exchange.
#
# The priors are Postfit's defaults as nearly as each package allows. Predictors are centred and
# scaled, which is how those priors are stated, and which helps these samplers mix.

model <- jsonlite::fromJSON(commandArgs(TRUE)[1])
clock <- function() as.numeric(Sys.time())
say <- function(...) {
  cat("\n", jsonlite::toJSON(list(...), auto_unbox = TRUE, digits = NA), "\n", sep = "")
  flush(stdout())
}
gaussian_model <- model$family == "gaussian"
grouped <- !is.null(model$group)
sloped <- !is.null(model$slope)

design <- function(table) {
  x <- model.matrix(reformulate(c("1", predictors)), table)
  x[, -1] <- scale(x[, -1])
  y <- table[[model$response]]
  unit <- if (gaussian_model) sd(y) else 1
  list(
    x = x, y = y, n = nrow(x), p = ncol(x), unit = unit,
    prior_mean = c(if (gaussian_model) mean(y) else 0, rep(0, ncol(x) - 1)),
    prior_precision = 1 / (2.5 * unit)^2,
    trials = if (is.null(model$trials)) rep(1, nrow(x)) else table[[model$trials]],
    g = if (grouped) as.integer(factor(table[[model$group]])),
    z = if (sloped) table[[model$slope]]
  )
}

# Draws × rows, from draws named b[j], sigma, u[group] (intercepts) and v[group] (slopes).
log_likelihood <- function(d, draws) {
  pick <- function(name, index) draws[, sprintf("%s[%d]", name, index), drop = FALSE]
  each_draw <- function(values) rep(values, each = nrow(draws))
  eta <- tcrossprod(pick("b", seq_len(d$p)), d$x)
  if (grouped) eta <- eta + pick("u", d$g)
  if (sloped) eta <- eta + pick("v", d$g) * each_draw(d$z)
  if (gaussian_model) {
    -0.5 * ((each_draw(d$y) - eta) / draws[, "sigma"])^2 - log(sqrt(2 * pi) * draws[, "sigma"])
  } else {
    each_draw(d$y) * eta - each_draw(d$trials) * log1p(exp(eta)) + each_draw(lchoose(d$trials, d$y))
  }
}

outcome <- function(d, draws, seconds) {
  list(draws = draws, seconds = seconds, log_likelihood = function() log_likelihood(d, draws))
}

# MCMCpack and bayesm run one chain at a time, so they make one long one and set up only once.
one_chain <- function(d, sample) {
  start <- clock()
  draws <- unclass(as.matrix(sample()))
  seconds <- clock() - start
  colnames(draws) <- c(sprintf("b[%d]", seq_len(d$p)), if (gaussian_model) "sigma")
  outcome(d, draws, seconds)
}

fit_MCMCpack <- function(table, draws, warmup = 200) {
  d <- design(table)
  y <- d$y
  x <- d$x
  kept <- model$chains * draws
  seed <- sample.int(1e6, 1)
  one_chain(d, function() {
    if (!gaussian_model) {
      # The step that is best for a normal posterior; the default accepts almost nothing at 31 columns.
      return(MCMCpack::MCMClogit(y ~ x - 1, burnin = warmup, mcmc = kept, tune = 2.38 / sqrt(d$p),
                                 B0 = d$prior_precision, seed = seed))
    }
    chain <- MCMCpack::MCMCregress(y ~ x - 1, burnin = warmup, mcmc = kept, b0 = d$prior_mean,
                                   B0 = d$prior_precision, c0 = 1, d0 = d$unit^2, seed = seed)
    cbind(chain[, seq_len(d$p)], sqrt(chain[, d$p + 1]))
  })
}

fit_bayesm <- function(table, draws, warmup = 200) {
  d <- design(table)
  prior <- list(betabar = d$prior_mean, A = diag(d$prior_precision, d$p))
  run <- list(R = warmup + model$chains * draws, nprint = 0)
  one_chain(d, function() {
    if (gaussian_model) {
      chain <- bayesm::runiregGibbs(list(y = d$y, X = d$x), c(prior, nu = 1, ssq = d$unit^2), run)
      return(cbind(unclass(chain$betadraw), sqrt(unclass(chain$sigmasqdraw)))[-seq_len(warmup), ])
    }
    # A logit is a choice between two alternatives, of which the first has no predictors.
    alternatives <- matrix(0, 2 * d$n, d$p)
    alternatives[2 * seq_len(d$n), ] <- d$x
    chain <- bayesm::rmnlIndepMetrop(list(p = 2, y = d$y + 1, X = alternatives), prior, run)
    unclass(chain$betadraw)[-seq_len(warmup), ]
  })
}

jags_program <- function() {
  lasso <- model$prior == "lasso"
  paste(c(
    "model { for (i in 1:n) {",
    paste("eta[i] <- inprod(x[i, ], b)", if (grouped) "+ u[g[i]]", if (sloped) "+ v[g[i]] * z[i]"),
    if (gaussian_model) "y[i] ~ dnorm(eta[i], precision)" else "y[i] ~ dbin(ilogit(eta[i]), trials[i])",
    "}",
    if (gaussian_model) "precision ~ dgamma(0.5, unit^2 / 2); sigma <- 1 / sqrt(precision)",
    if (lasso) c(
      "b[1] ~ dnorm(prior_mean[1], prior_precision); lambda2 ~ dgamma(1, 0.01)",
      "for (j in 2:p) { spread[j] ~ dexp(lambda2 / 2); b[j] ~ dnorm(0, 1 / (unit^2 * spread[j])) }"
    ) else "for (j in 1:p) { b[j] ~ dnorm(prior_mean[j], prior_precision) }",
    # Half-t priors on the group sds, for which JAGS has samplers that mix well.
    if (sloped) c(
      "group_precision ~ dscaled.wishart(c(unit, unit / sd(z)), 2); covariance <- inverse(group_precision)",
      "sd_u <- sqrt(covariance[1, 1]); sd_v <- sqrt(covariance[2, 2]); rho <- covariance[1, 2] / (sd_u * sd_v)",
      "for (k in 1:max(g)) { w[k, 1:2] ~ dmnorm(c(0, 0), group_precision); u[k] <- w[k, 1]; v[k] <- w[k, 2] }"
    ) else if (grouped) c(
      "group_precision ~ dscaled.gamma(unit, 4); sd_u <- 1 / sqrt(group_precision)",
      "for (k in 1:max(g)) { u[k] ~ dnorm(0, group_precision) }"
    ),
    "}"
  ), collapse = "\n")
}

fit_JAGS <- function(table, draws, warmup = min(draws, 200)) {
  rjags::load.module("glm", quiet = TRUE)
  d <- design(table)
  compiled <- suppressWarnings(rjags::jags.model(
    textConnection(jags_program()), Filter(Negate(is.null), d), n.chains = model$chains, n.adapt = 0, quiet = TRUE
  ))
  watched <- intersect(c("b", "sigma", "lambda2", "u", "v", "sd_u", "sd_v", "rho"), variable.names(compiled))
  start <- clock()
  update(compiled, warmup, progress.bar = "none")
  rjags::adapt(compiled, 0, end.adaptation = TRUE)
  chains <- as.matrix(rjags::coda.samples(compiled, watched, draws, progress.bar = "none"))
  colnames(chains)[colnames(chains) == "b"] <- "b[1]"
  outcome(d, chains, clock() - start)
}

fit_rstanarm <- function(table, draws, warmup = draws) {
  suppressMessages(library(rstanarm))
  response <- if (is.null(model$trials)) model$response else
    sprintf("cbind(%1$s, %2$s - %1$s)", model$response, model$trials)
  prior <- switch(model$prior,
    weak = normal(0, 2.5, autoscale = TRUE),
    lasso = lasso(autoscale = TRUE),
    horseshoe = hs(global_scale = min(0.5, 10 / length(predictors)) / sqrt(nrow(table)))
  )
  fit <- suppressWarnings((if (grouped) stan_glmer else stan_glm)(
    reformulate(c("1", predictors, model$varying), str2lang(response)), table, family = model$family, prior = prior,
    chains = model$chains, iter = warmup + draws, warmup = warmup, cores = 1, refresh = 0
  ))
  list(
    draws = as.matrix(fit), seconds = sum(rstan::get_elapsed_time(fit$stanfit)),
    log_likelihood = function() log_lik(fit)
  )
}

answer <- function(table, draws, tell) {
  start <- clock()
  fit <- get(paste0("fit_", model$peer))(table, draws)
  chains <- array(fit$draws, c(draws, model$chains, ncol(fit$draws)), list(NULL, NULL, colnames(fit$draws)))
  summary <- suppressWarnings(posterior::summarise_draws(chains))
  tell(sampling = fit$seconds, ess = min(as.numeric(summary$ess_bulk)))
  pointwise <- fit$log_likelihood()
  loo <- suppressWarnings(loo::loo(pointwise, r_eff = rep(1, ncol(pointwise)), cores = 1))
  tell(answer = clock() - start, elpd_loo = loo$estimates["elpd_loo", "Estimate"])
}

table <- read.csv(model$data)
predictors <- head(unlist(model$predictors), 5)
invisible(answer(head(table, 200), 10, function(...) NULL))
predictors <- unlist(model$predictors)
say(ready = TRUE)
requests <- file("stdin", "r")
while (length(readLines(requests, 1))) answer(table, model$draws, say)
