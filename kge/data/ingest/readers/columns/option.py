"""Finding the columns that --columns and --time give."""

from kgeflow.data.ingest.readers.columns.names import ROLES, ROLES_BY_WIDTH, plain_name
from kgeflow.data.ingest.readers.context import ColumnMap, ReadContext, Row, list_names


def map_by_option(option: str, header: Row | None, width: int, context: ReadContext) -> ColumnMap:
    wanted = _parse_option(option, context)
    lowered = {cell.strip().lower() for cell in header or ()}
    if all(role == name for role, name in wanted.items()) and not wanted.keys() <= lowered:
        # The option gives each column's role in turn, as in tail,head,_,relation.
        order = [word.strip() for word in option.split(",")]
        wanted = {role: str(number) for number, role in enumerate(order, 1) if role in wanted}
    return {
        role: find_column(name, "--columns", header, width, context)
        for role, name in wanted.items()
    }


def find_column(name: str, flag: str, header: Row | None, width: int, context: ReadContext) -> int:
    """Return the index of the column that a flag gives: by its number from 1, or by its name."""
    name = name.strip()
    names = [cell.strip() for cell in header or ()]
    plain_names = list(map(plain_name, names))
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    if name in names:
        return names.index(name)
    if plain_name(name) in plain_names:
        return plain_names.index(plain_name(name))
    available = list_names(names) if header else f"{width}, and no header"
    raise context.error(f"has no column {name!r}: it has {available}. Correct {flag}.")


def names_in_option(context: ReadContext) -> set[str]:
    """Return the names in --columns that only a header can supply."""
    wanted = _parse_option(context.options.columns, context) if context.options.columns else {}
    return {
        plain_name(name) for role, name in wanted.items() if not name.isdecimal() and name != role
    }


def _parse_option(option: str, context: ReadContext) -> dict[str, str]:
    """Return the name or the number of the column that --columns gives for each role."""
    words = [word.strip() for word in option.split(",")]
    assignments = [word.partition("=") for word in words]
    if all(equals and role.strip() in ROLES for role, equals, _ in assignments):
        wanted = {role.strip(): name.strip() for role, _, name in assignments}
    elif all(word in (*ROLES, "_") for word in words):
        wanted = {word: word for word in words if word != "_"}
    else:
        wanted = dict(zip(ROLES_BY_WIDTH.get(len(words), ()), words, strict=False))
    if not wanted.keys() >= {"head", "tail"} or len(set(wanted.values())) < len(wanted):
        raise context.error(
            f"cannot be read with --columns {option}. Give two to four different columns: "
            "HEAD,TAIL or HEAD,RELATION,TAIL, then any WEIGHT. Or write head=A,tail=B,weight=C."
        )
    return wanted
