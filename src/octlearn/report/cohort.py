"""The sections that a journal asks for: the flow of the data, the cohort, and results by subgroup."""

from dataclasses import replace

import pandas as pd

from octlearn.metrics.evaluation import Evaluation, estimate_table_metrics
from octlearn.report.page import Section
from octlearn.scans.findings import encode_findings
from octlearn.scans.names import get_natural_sort_key
from octlearn.scans.subgroups import select_subgroup_columns
from octlearn.scans.table import encode_patient_ids
from octlearn.utils.text import format_count


def build_flow_section(evaluation: Evaluation) -> Section:
    rows = [(step["description"].capitalize(), format_count(step["count"], step["unit"])) for step in evaluation.flow]
    return Section("From files to results", table=pd.DataFrame(rows, columns=["Step", "Count"]))


def build_cohort_sections(evaluation: Evaluation, columns: pd.DataFrame) -> list[Section]:
    """`columns` has the candidates for subgroups, with a row for each of `evaluation.table`."""
    table, classes = evaluation.table, evaluation.classes
    patients, targets = encode_patient_ids(table.assign(frame=table.index)), encode_findings(table.label, classes)
    members = {"All": table.index.to_numpy()}
    for header, groups in select_subgroup_columns(columns, patients).items():
        for name, rows in sorted(
            groups.groupby(groups).indices.items(), key=lambda item: get_natural_sort_key(item[0])
        ):
            members[f"{header}: {name or 'not stated'}"] = rows
    counts = [
        [name, len(set(patients[rows])), f"{len(rows):,} ({len(rows) / len(table):.0%})", *targets[rows].sum(axis=0)]
        for name, rows in members.items()
    ]
    sections = [
        Section(
            "Cohort", table=pd.DataFrame(counts, columns=["Group", "Patients", f"{evaluation.per}s".title(), *classes])
        )
    ]
    if len(members) > 1:
        groups = {
            name: estimate_table_metrics(table.iloc[rows], classes, evaluation.is_multilabel)
            for name, rows in members.items()
        }
        about = "Small groups have wide intervals. Each group's balanced accuracy is over the classes that it has."
        sections.append(
            Section(
                "Subgroups", [about], replace(evaluation, groups=groups).format_group_table().reset_index(names="Group")
            )
        )
    return sections
