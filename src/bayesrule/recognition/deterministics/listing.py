"""Add a model's Deterministics to its variables, and select those that summaries and traces list."""

from dataclasses import replace

from bayesrule.models.named import NamedPosterior
from bayesrule.models.traces import SAMPLE_DIMS, get_trace_name
from bayesrule.models.variables import Parameters, Variable
from bayesrule.recognition.graph.reading import Graph

# A trace holds a Deterministic of up to this many elements.
MAX_TRACE_SIZE = 10_000
# A summary lists a Deterministic of up to this many elements. A larger one is usually a value for each row of data.
MAX_SUMMARY_SIZE = 100
# Each element of a function of the integrated parameters alone needs a separate lattice, so fewer are listed.
MAX_INTEGRATED_SUMMARY_SIZE = 10


def add_derived_variables(named: NamedPosterior, derived: dict[str, Variable], graph: Graph) -> NamedPosterior:
    """Return ``named`` with the ``derived`` variables, which include the Deterministics of ``graph``."""
    integrated = frozenset(named.integrated)

    def is_summarised(name: str) -> bool:
        if isinstance(derived[name], Parameters):
            return True
        is_integrated = graph.structure.get_unknowns(graph.deterministics[name]) <= integrated
        return 0 < derived[name].axes.size <= (MAX_INTEGRATED_SUMMARY_SIZE if is_integrated else MAX_SUMMARY_SIZE)

    summarised = list(filter(is_summarised, graph.deterministics))
    traced = (*named.trace_names, *(name for name in graph.deterministics if derived[name].axes.size <= MAX_TRACE_SIZE))
    variables = {**named.variables, **derived}
    # A trace holds a variable called draw as draw_, and the model accepts both names.
    aliases = {get_trace_name(name, traced): variables[name] for name in SAMPLE_DIMS if name in variables}
    return replace(
        named,
        variables=variables | aliases,
        summary_names=(*named.summary_names, *summarised),
        optional_names=named.optional_names.union(summarised),
        trace_names=traced,
    )
