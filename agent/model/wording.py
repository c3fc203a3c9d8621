"""Amounts as they appear in statements."""

from agent.model.names import CPU


def amount(resource: str, value: int) -> str:
    return f"{value}m" if resource == CPU else f"{value // 2**20}Mi"
