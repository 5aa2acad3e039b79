from fleet import ToolError
from shop.models import Supplier


def find_supplier(name: str) -> dict:
    """A supplier's price in dollars a unit, and its delivery time in days."""
    if found := Supplier.objects.filter(name__iexact=name).values().first():
        return found
    raise ToolError(f"Our suppliers are: {', '.join(Supplier.objects.values_list('name', flat=True))}.")
