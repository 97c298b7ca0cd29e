"""A model in words: its equation, every prior as resolved, and how each term is sampled."""

from collections.abc import Sequence

from bayesgs.assembly import Assembly
from bayesgs.errors import preview
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.term import Term

_CAVEATS = {
    "pooled": "The traits share their variances once standardised, so h2 is pooled over traits.",
    "inflated": "These records also chose the markers, so h2 and reliabilities are inflated.",
}


def equation(assembly: Assembly, terms: Sequence[Term]) -> str:
    parts = ["intercept", *(term.formula() or term.name for term in terms), "residual"]
    return f"{', '.join(assembly.traits.labels)} = {' + '.join(parts)}"


def caveats(assembly: Assembly) -> list[str]:
    """Say what heritabilities must be read with."""
    return [text for name, text in _CAVEATS.items() if name in assembly.caveats]


def describe_model(assembly: Assembly, terms: Sequence[Term], preset: str) -> list[str]:
    trial = assembly.traits.trial
    size = f"{len(trial.records):,} records"
    if trial.line is not None:
        size += f" of {trial.records[trial.line].nunique():,} lines"
    lines = [equation(assembly, terms), f"{size}; {preset} priors", *caveats(assembly), ""]
    lines.append(f"Fixed effects: {assembly.parts[-1].coefficients.stop}, with the intercept")
    sampling = "integrated out of every update, then drawn exactly"
    if not assembly.is_plain:
        sampling = "drawn together with the terms that they would trade against"
    informed = [parameter for part in assembly.parts for parameter, _ in part.fixed.informed]
    lines += ["  prior: flat" + ", but for those below" * bool(informed), f"  sampling: {sampling}"]
    lines += [f"  each of {parameter}" for parameter in informed]
    if aliased := dict.fromkeys(label for part in assembly.parts for label in part.fixed.aliased):
        lines.append(f"  left out, as others determine them: {preview(aliased)}")
    kinds = {term.name: type(term).__name__ for term in terms}
    for effect in assembly.effects:
        kind = kinds.get(assembly.names.bare(effect.name), "ungenotyped")
        levels = effect.extent()
        if isinstance(effect, CrossedEffect) and effect.crossing.structures:
            levels += f", by {effect.crossing}"
        lines.append(f"{effect.name}: {kind}, {effect.role}, {levels}")
        lines += [f"  {line}" for line in [*effect.settings(), f"sampling: {effect.sampler}"]]
    crossing = assembly.residual.crossing
    shape = f"by {crossing}" if crossing.structures else "with one variance"
    lines.append(
        f"residual: {assembly.family.description}, {shape}"
        + f", divided by {trial.weight}" * bool(trial.weight)
    )
    return lines + [f"  {line}" for line in [*crossing.settings(), *assembly.family.parameters]]
