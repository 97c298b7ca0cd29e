"""Each compiled kernel equals a naive NumPy version on the same random numbers."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import integrate, sparse, special, stats

import bayesgs as gs
from bayesgs.fast_chains import FastChains
from bayesgs.models.parameters import Parameter
from bayesgs.samplers import moments, roots, tables
from bayesgs.samplers import sweep as sweeps
from bayesgs.samplers.elementary import decay32, log32
from bayesgs.samplers.products import MISSING, padded_zeros
from bayesgs.samplers.regression import Regression
from bayesgs.samplers.slicing import slice_sampler
from bayesgs.samplers.variances import draw_components
from proofs import cases, oracles
from simulated import centred, markers


def callable_from_python(helper):
    return njit(lambda *arguments: helper(*arguments))


run_sweep = callable_from_python(sweeps.run_sweep)
set_conditionals = callable_from_python(sweeps.set_conditionals)
set_thresholds = callable_from_python(sweeps.set_thresholds)
log_evidence_ratio = callable_from_python(sweeps.log_evidence_ratio)
look_up = callable_from_python(tables.look_up)


def test_log_and_exp_are_good_to_float32():
    log, decay = callable_from_python(log32), callable_from_python(decay32)
    points = np.geomspace(1e-35, 1e35, 3001).astype(np.float32)
    np.testing.assert_allclose([log(x) for x in points], np.log(points, dtype=float), 3e-7, 1e-7)
    points = np.linspace(0, 80, 3001).astype(np.float32)
    np.testing.assert_allclose([decay(x) for x in points], np.exp(-points.astype(float)), 3e-7)
    assert 0 < decay(np.float32(1e30)) < 1e-34


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("storage", ["complete", "with gaps", "fractional"])
def test_sweep_is_the_single_site_chain(storage, backward):
    rng = np.random.default_rng(2)
    lines, count, rows, ratio, noise, logit = 37, 70, 90, 0.05, 0.7, -0.4
    x = rng.integers(-1, 2, (count, lines)).astype(float)
    matrix, fills = (
        padded_zeros(count, lines, np.float32 if storage == "fractional" else np.int8),
        None,
    )
    if storage == "fractional":
        x += rng.uniform(-0.3, 0.3, x.shape)
    matrix[:count, :lines] = x
    if storage == "with gaps":
        fills, gaps = (
            rng.uniform(-0.5, 0.5, len(matrix)).astype(np.float32),
            rng.random(x.shape) < 0.2,
        )
        matrix[:count, :lines][gaps], x = MISSING, np.where(gaps, fills[:count, None], x)
    level, weights = np.arange(rows) % lines, rng.uniform(0.5, 2, rows)
    fixed, y = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))]), rng.normal(size=rows)
    incidence = Regression(y, weights, sparse.csr_array(fixed)).incidence(
        level, np.ones(rows), lines
    )
    weighted = fixed * weights[:, None]
    precision = np.diag(weights) - weighted @ np.linalg.solve(fixed.T @ weighted, weighted.T)
    design = x[:, level]

    prepared = sweeps.prepare_markers(matrix, fills, incidence)
    sweep = sweeps.allocate_sweep(prepared)
    scales = np.zeros((2, len(matrix)), np.float32)
    scales[:, :count] = rng.uniform(0.2, 3, (2, count))
    uniforms = rng.random(scales.shape)
    uniforms[:, count:] = 1 - 1e-9  # so that padding takes no normals
    sweep.normals[:] = rng.standard_normal(scales.shape)
    sweep.previous[:, :count] = rng.normal(0, 0.2, (2, count)) * (rng.random((2, count)) < 0.5)
    for chain in range(2):
        residual = precision @ (y - sweep.previous[chain, :count] @ design)
        sweep.score[chain, :lines] = np.bincount(level, residual)
        given = prepared.diagonal, scales[chain], ratio, noise
        set_conditionals(*given, sweep, chain)
        set_thresholds(*given, logit, uniforms[chain], sweep.threshold[chain])
    run_sweep(prepared, fills, None, sweep, backward)

    for chain in range(2):
        effects, normals = sweep.previous[chain, :count].astype(float), iter(sweep.normals[chain])
        for j in range(count)[:: -1 if backward else 1]:
            effects[j] = 0
            seen = design[j] @ precision @ (y - effects @ design)
            information, variance = (
                design[j] @ precision @ design[j],
                ratio * noise * scales[chain, j],
            )
            with_effect = stats.norm.logpdf(
                seen, 0, np.sqrt(information * (noise + information * variance))
            )
            without = stats.norm.logpdf(seen, 0, np.sqrt(information * noise))
            if uniforms[chain, j] < special.expit(logit + with_effect - without):
                posterior = 1 / (information / noise + 1 / variance)
                effects[j] = posterior * seen / noise + np.sqrt(posterior) * next(normals)
            assert sweep.seen[chain, j] == pytest.approx(seen, abs=1e-3)
        assert 5 < np.count_nonzero(effects) == sweep.used[chain] < count - 5
        np.testing.assert_allclose(sweep.effects[chain, :count], effects, atol=1e-5)
        change = (effects - sweep.previous[chain, :count]) @ x
        np.testing.assert_allclose(sweep.change[chain, :lines], change, atol=1e-4)


@pytest.mark.parametrize("largest", [3.0, 100.0])
def test_evidence_ratio_even_where_the_evidence_overflows(largest):
    rng = np.random.default_rng(3)
    diagonal, scales = rng.uniform([[50], [0.2]], [[2500], [3]], (2, 500)).astype(np.float32)
    seen = (rng.standard_normal(500) * np.sqrt(diagonal)).astype(np.float32)
    seen[0] = largest * np.sqrt(diagonal[0])
    noise, old, new = 0.8, (0.1, 0.010), (0.11, 0.009)

    def log_evidence(share, ratio):
        x, shrinkage = diagonal.astype(float), 1 / (ratio * scales.astype(float))
        slab = np.log(shrinkage / (x + shrinkage)) / 2 + seen.astype(float) ** 2 / (
            2 * noise * (x + shrinkage)
        )
        return np.logaddexp(np.log1p(-share), np.log(share) + slab).sum()

    expected = log_evidence(*new) - log_evidence(*old)
    found = log_evidence_ratio(diagonal, scales, seen, noise, old, new)
    assert found == pytest.approx(expected, abs=1e-4 + 2e-7 * largest**2)


def test_components_are_drawn_from_their_conditional():
    eigenvalues, scores, out = np.array([0.0, 0.5, 40.0]), np.array([0.0, -1.0, 25.0]), np.empty(3)
    callable_from_python(draw_components)(
        np.random.default_rng(1), eigenvalues, scores, 2.0, 0.3, out
    )
    variance = 1 / (eigenvalues / 0.3 + 1 / 2.0)
    noise = np.random.default_rng(1).standard_normal(3)
    np.testing.assert_allclose(out, variance * scores / 0.3 + np.sqrt(variance) * noise)


@pytest.mark.parametrize("width", [0.02, 30.0])
def test_slice_sampler_on_a_bounded_target(width):
    draw = slice_sampler(njit(lambda step, x: -(x + step) if x + step > 0 else -np.inf))

    @njit
    def step_all(rng, points):
        for i in range(len(points)):
            for _ in range(5):
                points[i] += draw(rng, width, points[i])

    rng = np.random.default_rng(0)
    start = rng.exponential(size=20_000)
    points = start.copy()
    step_all(rng, points)
    assert (points != start).all()
    assert stats.kstest(points, "expon").pvalue > 1e-4


@pytest.mark.parametrize("method", ["BayesA", "BayesB", "BLASSO"])
@pytest.mark.parametrize("square", [1e-12, 0.3, 200.0])
def test_local_scales_follow_their_conditional(method, square):
    term = getattr(gs, method)(markers(5, 3))
    with pm.Model(coords={"marker": [0]}) as declared:
        term.declare(1.0, 0.5, "marker")
    grid = np.geomspace(1e-14, 1e6, 20_000)
    log_prior = pm.logp(declared[f"{term.name}_scale"], grid[:, None])
    log_prior = log_prior.eval(mode=oracles.UNCOMPILED)[:, 0]
    density = np.exp(log_prior + stats.norm.logpdf(np.sqrt(square), 0, np.sqrt(grid)))
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    scales = term.draw_scales(np.random.default_rng(0), np.full(50_000, square, np.float32))
    assert stats.kstest(scales, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-4


@pytest.mark.parametrize(
    ("prior", "low", "high"),
    [
        (lambda: pm.HalfStudentT.dist(3, 2), 1e-8, 1e6),
        (lambda: pm.Uniform.dist(1, 1.001), 1.0000001, 1.0009999),
        (lambda: pm.LogNormal.dist(0.3, 1e-4), 1.3494, 1.3503),
        (lambda: pm.Triangular.dist(lower=0, c=0.7, upper=3), 1e-3, 2.999),
        (lambda: pm.Truncated.dist(pm.Gamma.dist(2, 1), lower=0.5, upper=3), 0.50001, 2.99999),
        (lambda: pm.InverseGamma.dist(0.001, 0.001), 1e-3, 1e8),
    ],
)
def test_tables_hold_any_prior(prior, low, high):
    pieces = Parameter("x_variance", prior(), "x_sd", "sd", unit=3.0, start=1.0).table.packed()
    sds = np.geomspace(low, high, 700)
    expected = pm.logp(prior(), sds).eval(mode=oracles.UNCOMPILED) + np.log(sds / 2)
    found = np.array([look_up(pieces, 0, len(pieces) - 1, x)[0] for x in np.log(sds**2 / 3)])
    assert (np.abs(found - expected) < 2 * tables.TOLERANCE * (1 + expected.max() - expected)).all()


def test_tables_keep_the_edges_of_a_support():
    pieces = Parameter("v", pm.Uniform.dist(1, 2), "v", "variance", 1.0, 1.0).table.packed()
    found = [
        look_up(pieces, 0, len(pieces) - 1, np.log(x))[0] for x in (1 - 1e-8, 1 + 1e-8, 2 + 1e-8)
    ]
    assert list(np.isfinite(found)) == [False, True, False]


@pytest.mark.parametrize(
    "name", ["BayesC-weak", "BLASSO-weak", "BayesC-dense", "mix-A-LASSO-Random"]
)
def test_values_and_residuals_do_not_drift_from_the_effects(name):
    case = cases.build(name)
    assembly = case.model._assembly
    chains = FastChains(assembly, 2, seed=0, cores=1)
    pair = chains.pairs[0]
    for _ in range(40):
        pair.advance(pair.batch, tuning=True)
        batch = chains.batch(pair, 0, pair.batch, pair.rng)
        term, (_, basis) = next(iter(case.parts.items()))
        exact = batch.latents[0]["effects"] @ basis.T
        error = np.linalg.norm(batch.values[term] - exact, axis=1)
        assert (error <= 2e-4 * np.linalg.norm(exact, axis=1)).all()
    explained = sum(z @ batch.values[term][-1] for term, (z, _) in case.parts.items())
    difference = pair.state.residuals.records[0] * assembly.parts[0].unit - (
        assembly.parts[0].context.regression.leftover - explained
    )
    assert np.ptp(difference) < 1e-4  # a constant belongs to the intercept


def test_a_qtl_with_half_the_variance_among_5000_lines():
    frame, rng = markers(5000, 100), np.random.default_rng(0)
    qtl = centred(frame)["m7"]
    data = (qtl / qtl.std() + rng.standard_normal(5000)).rename("y").rename_axis("line")
    fit = gs.Model(data.reset_index(), "y", [gs.BayesC(frame)]).fit(seed=0)
    effects = fit.marker_effects()
    assert fit.converged
    assert effects.loc["m7", "pip"] == 1
    assert effects.loc["m7", "mean"] == pytest.approx(
        1 / qtl.std(), abs=4 * effects.loc["m7", "sd"]
    )
    assert fit.summary().loc["bayesc_pi", "upper"] < 0.1


@given(st.integers(1, 25), st.integers(1, 30), st.integers(0, 10**6))
def test_root_reproduces_any_covariance(size, rank, seed):
    rng = np.random.default_rng(seed)
    factor = rng.standard_normal((size, rank)) * 10.0 ** rng.integers(-4, 4)
    matrix, recorded = factor @ factor.T, np.unique(rng.integers(size, size=size))
    root = roots.pivoted_root(matrix.copy(), recorded)
    np.testing.assert_allclose(root.factor @ root.factor.T, matrix, atol=1e-6 * matrix.max())
    assert not root.factor[recorded, root.reached :].any()
    assert not np.triu(root.factor[root.pivots], 1).any()


@given(st.lists(st.integers(1, 20), min_size=2, max_size=5), st.integers(0, 10**6))
def test_running_sums_equal_the_pooled_draws(sizes, seed):
    rng = np.random.default_rng(seed)
    batches = [
        [rng.normal(50, 1, (size, 3)).astype(np.float32) for size in sizes] for _ in range(2)
    ]
    plain, cross = ([kind(3), kind(3)] for kind in (moments.Moments, moments.CrossMoments))
    for chain, parts in enumerate(batches):
        for part in parts:
            plain[chain].add(part)
            cross[chain].add(part)
    draws = np.vstack(batches[0] + batches[1]).astype(float)
    np.testing.assert_allclose(moments.pool(plain).variance, draws.var(axis=0, ddof=1), 1e-6)
    mean, covariance = moments.pool_covariance(cross)
    np.testing.assert_allclose(mean, draws.mean(axis=0), 1e-6)
    np.testing.assert_allclose(covariance, np.cov(draws.T), atol=1e-4)
