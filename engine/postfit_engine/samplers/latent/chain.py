"""One chain's iterations."""

import numpy as np

from postfit_engine.numerics.dense import copy
from postfit_engine.numerics.jit import kernel
from postfit_engine.samplers.latent import hyper, local_scales, nuts, row_scales, sweeps, system, variances
from postfit_engine.samplers.latent.arrays import Chain, Tally, Trace, Tuning, Variances
from postfit_engine.samplers.latent.target import evaluate, update_gradient


@kernel
def advance(
    chain: Chain,
    by_group: Variances,
    tuning: Tuning,
    first: int,
    last: int,
    thin: int,
    trace: Trace,
    rng: np.random.Generator,
) -> Tally:
    """Run iterations `first` to `last`. Those from 0 on are kept, one in `thin`."""
    state, d = chain.state, len(chain.state.theta)
    factorisations = gradients = acceptance = divergences = outer = inner = 0.0
    for iteration in range(first, last):
        if len(by_group.counts):
            variances.update(chain, by_group, rng)
        if tuning.has_row_scales:
            row_scales.update(chain, tuning.roots[0], rng)
        if len(state.local):
            if tuning.sweeps:
                sweeps.run(chain, tuning.sweeps, rng)
            local_scales.given_coefficients(chain, rng)
        if tuning.jumps:  # this leaves x out of date, so it follows the updates that read x
            row_scales.jump(chain, tuning.contests, tuning.jumps, rng)
        moved = (
            iteration == first or tuning.has_row_scales or len(by_group.counts) > 0 or len(state.local) > 0
        )
        if moved:
            outer, inner = evaluate(chain, moved)
            factorisations += 1
        if iteration % tuning.hyper_every == 0:
            for k in range(tuning.references * tuning.hyper_steps):
                outer, inner, tries = hyper.slice_on_ellipse(
                    chain, tuning, k % tuning.references, outer + inner, rng
                )
                factorisations, moved = factorisations + tries, True
            for k in range(d):
                if tuning.widths[k]:
                    outer, inner, tries = hyper.slice_along(
                        chain, k, tuning.powers[k], tuning.widths[k], outer + inner, rng
                    )
                    factorisations, moved = factorisations + tries, True
        if chain.surrogate.exact:
            for j in range(len(state.z)):
                state.z[j] = rng.standard_normal()
        else:
            if moved:
                update_gradient(chain)
            inner, steps, accepted, diverged = nuts.transition(chain, tuning.tree, tuning.step[0], inner, rng)
            gradients, acceptance, divergences = (
                gradients + steps + 0.5,
                acceptance + accepted,
                divergences + diverged,
            )
            if tuning.adapting:
                nuts.adapt(tuning.step, accepted)
        system.colour(chain.pattern, chain.factor, state.z, state.x)
        if iteration >= 0 and (iteration + 1) % thin == 0:
            slot = iteration // thin
            copy(trace.theta[slot], state.theta)
            copy(trace.x[slot], state.x)
            copy(trace.local[slot], state.local)
            copy(trace.ratios[slot], state.ratios)
            copy(trace.nu[slot], state.nu)
    return Tally(factorisations, gradients, acceptance, divergences)
