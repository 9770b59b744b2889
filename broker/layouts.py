"""Frozen dataclasses to Avro records, and back."""

import dataclasses
from collections.abc import Iterable
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from broker import avro

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


class Layout(Generic[T]):
    """Pairs a dataclass's attributes with the record's fields of the same names in camel case.

    ``nested`` gives the layouts of attributes that hold a dataclass, a tuple of them, or None.
    """

    def __init__(self, kind: type[T], *, tuples: Iterable[str] = (), **nested: "Layout[Any]") -> None:
        attributes = [field.name for field in dataclasses.fields(kind)]
        self._kind = kind
        self._keys = [
            first + "".join(map(str.title, rest)) for first, *rest in (a.split("_") for a in attributes)
        ]
        self._attributes_of = attrgetter(*attributes)
        self._values_of = itemgetter(*self._keys)
        self._nested = [(attributes.index(name), layout) for name, layout in nested.items()]
        self._tuples = [attributes.index(name) for name in tuples]

    def to_record(self, item: T) -> avro.Record:
        values = list(self._attributes_of(item))
        for index, layout in self._nested:
            if isinstance(values[index], tuple):
                values[index] = [layout.to_record(part) for part in values[index]]
            elif values[index] is not None:
                values[index] = layout.to_record(values[index])
        return dict(zip(self._keys, values, strict=True))

    def from_record(self, record: avro.Record) -> T:
        values = list(self._values_of(record))
        for index, layout in self._nested:
            if isinstance(values[index], list):
                values[index] = tuple(map(layout.from_record, values[index]))
            elif values[index] is not None:
                values[index] = layout.from_record(values[index])
        for index in self._tuples:
            values[index] = tuple(values[index])
        return self._kind(*values)
