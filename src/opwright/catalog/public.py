"""Every family of public operators, gathered."""

from opwright.catalog import by_name, declared_under, families

PUBLIC = by_name(declared_under(families))
