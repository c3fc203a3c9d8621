"""A diagnosis for people."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctl.doctor.diagnosis import Diagnosis, FeatureReport
from ctl.doctor.findings import Finding, Verdict
from ctl.doctor.switches import Position
from kube.text import printable

_STYLES = {
    Verdict.WORKS: "green",
    Verdict.WARNING: "yellow",
    Verdict.UNKNOWN: "yellow",
    Verdict.PARTLY: "yellow",
    Verdict.FAILS: "bold red",
}
_WOULD = {Verdict.WORKS: "would work", Verdict.PARTLY: "would partly", Verdict.FAILS: "would fail"}
_STATES = {Position.UNLABELLED: "off", Position.PAUSED: "off", Position.UNKNOWN: "?"}


def render(diagnosis: Diagnosis, flags_from: str, console: Console) -> None:
    console.print(_plain(f"Node {diagnosis.node}", "bold"))
    console.print(_plain(f"Mode: {diagnosis.mode}. Policy: {diagnosis.policy}."))
    console.print(_plain(f"Flags: {flags_from}."))
    table = Table("Feature", "Is", "Verdict", box=None, pad_edge=False)
    table.add_column("Why it is on or off", overflow="fold")
    for feature in diagnosis.features:
        state = _STATES.get(feature.state, feature.state.value)
        table.add_row(feature.name.value, state, _verdict(feature), _plain(feature.why))
    console.print("", table, sep="\n")

    possible = [feature.name for feature in diagnosis.features if feature.verdict]
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for finding in sorted(diagnosis.findings, key=lambda f: list(Verdict).index(f.verdict)):
        if finding.verdict is Verdict.WORKS:
            table.add_row(Text("ok", _STYLES[finding.verdict]), _plain(finding.detail))
            continue
        table.add_row()
        affected = [name for name in possible if name in finding.features]
        scope = "every feature" if affected == possible else ", ".join(affected)
        table.add_row(Text(finding.verdict.value, _STYLES[finding.verdict]), _body(finding, scope))
    console.print("", table, "", _summary(diagnosis), sep="\n")


def _verdict(feature: FeatureReport) -> Text:
    if (verdict := feature.verdict) is None:
        return Text()
    word = verdict.value if feature.state is Position.ON else _WOULD.get(verdict, verdict.value)
    return Text(word, _STYLES[verdict])


def _body(finding: Finding, scope: str) -> Text:
    lines = [_plain(f"{finding.check} ({scope})" if scope else finding.check, "bold")]
    lines.append(_plain(finding.detail))
    if finding.fix:
        lines.append(_plain(f"Fix: {finding.fix}"))
    return Text("\n").join(lines)


def _summary(diagnosis: Diagnosis) -> Text:
    if diagnosis.cannot_run:
        text = "The agent cannot work as things stand. The verdicts hold once that is fixed."
        return Text(text, _STYLES[Verdict.FAILS])
    if diagnosis.failing:
        return Text(f"On, but cannot work: {', '.join(diagnosis.failing)}.", _STYLES[Verdict.FAILS])
    text = "No feature that is on fails."
    if waiting := [f.name for f in diagnosis.features if f.verdict is Verdict.FAILS]:
        text += f" Once they are on, these would: {', '.join(waiting)}."
    return Text(text, "bold")


def _plain(text: str, style: str = "") -> Text:
    """Labels, paths and the API's answers may hold markup or control characters."""
    return Text(printable(text), style)
