"""Reading XML label files, whatever the case and namespace of their tags."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from gipl.data.tree import within_limit
from gipl.errors import UserError


def read_xml(path: Path) -> Element:
    try:
        return fromstring(within_limit(path).read_bytes().lstrip(b" \t\r\n"))
    except DefusedXmlException as error:
        raise UserError(f"{path} declares XML entities, which are never expanded. Remove its DOCTYPE.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML ({error}). Correct it, and save it in UTF-8.") from error


def tag_of(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def children(element: Element | None) -> dict[str, Element]:
    return {} if element is None else {tag_of(child): child for child in element}


def text_of(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()
