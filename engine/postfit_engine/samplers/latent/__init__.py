"""The general sampler, for groups, shrinkage priors, and any family.

Given the hyperparameters θ, the latent vector x (coefficients and group effects) has a normal prior.
A quadratic *surrogate* of the likelihood makes its posterior normal too, with mean m(θ) and precision
L(θ) L(θ)'. The sampler works with z, where x = m + L⁻ᵀ z, and its target is

    log p(θ) + log marginal likelihood of the surrogate − |z|²/2 + correction(θ, z),

the correction being the true log-likelihood less the surrogate's. So θ and z are nearly independent,
whether groups are tiny or huge, and the draws are still from the exact posterior. For the Gaussian
family the correction is zero: x is integrated out, and z is simply drawn.

    arrays      the tuples of arrays that the kernels share
    setup       fills them from a model
    system      the surrogate posterior, by `sparse` or (many more columns than rows) `wide` algebra
    target      the density above
    hyper, nuts, local_scales, sweeps, variances, row_scales      one update each
    covariance, coordinates      θ as covariance matrices
    chain       an iteration made of those updates
    tuning      fits the surrogate and the proposals
    revisit     returns to stored draws, for leave-one-out and the evidence
    starting_points, modes      look for other modes, each of which gets a pilot of its own
    chains      runs the chains of one mode
    mixture     weighs the modes, and mixes their draws
    sampler     puts those together
"""
