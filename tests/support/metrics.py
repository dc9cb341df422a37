"""Reading the daemon's exposition."""

from prometheus_client.parser import text_string_to_metric_families


def samples(exposition):
    families = text_string_to_metric_families(exposition)
    return [sample for family in families for sample in family.samples]


def total(exposition, name, labels):
    """The sum of the series that have these labels, or None if there is no such series."""
    # Tests ask many times a second, and the parser is slow.
    lines = "\n".join(line for line in exposition.split("\n") if line.startswith(name))
    values = [
        sample.value
        for sample in samples(lines)
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None
