"""The page of `compare --html`."""

from collections.abc import Mapping
from dataclasses import asdict

from tensorplan.comparison.diagnosis import Diagnosis
from tensorplan.comparison.findings import ComparedLayer
from tensorplan.comparison.regions import MatchedRegion
from tensorplan.inference import Frame
from tensorplan.ir import Node
from tensorplan.report.comparison import divergence_lines, headlines, notes, title, with_infinity_as
from tensorplan.report.documents import Json
from tensorplan.report.html.graph import GraphData
from tensorplan.report.html.page import html_page


def comparison_graph(diagnosis: Diagnosis, layers: Mapping[MatchedRegion, ComparedLayer]) -> Json:
    """The other model's nodes, each with the place among `layers` of the one that it is in."""
    if diagnosis.search is None:
        return {"nodes": [], "layers": [], **GraphData().fields()}
    other, graph = diagnosis.search.other, GraphData()
    frame, places = Frame(other.graph, facts=other.facts), dict[Node, int]()
    rows = []
    for place, (region, layer) in enumerate(layers.items()):
        cause = diagnosis.causes.get(region)
        node = cause.node if cause else region.node
        for each in region.nodes:
            places.setdefault(each, place)
        counterparts = [f"{each.label} ({each.op})" for each in region.reference_nodes]
        more = {"explanation": cause and cause.explanation, "counterparts": counterparts}
        rows.append(asdict(layer) | more | {"at": other.position[node]})
    nodes = [
        graph.node(node.label, (frame, node)) | {"layer": places.get(node)}
        for node in other.graph.nodes
    ]
    return {"nodes": nodes, "layers": rows, **graph.fields()}


def comparison_html(report: Json, graph: Json) -> str:
    first = report["first_divergence"]
    data = {
        "facts": list(headlines(report)),
        "notes": list(notes(report)),
        "divergence": first and list(divergence_lines(first)),
        "firstTensor": first and first["tensor"],
        "outputs": report["outputs"],
    }
    return html_page(
        title(report), with_infinity_as("inf", data | graph), "plot", "inspector", "comparison"
    )
