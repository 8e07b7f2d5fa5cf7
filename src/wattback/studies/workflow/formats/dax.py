"""Pegasus DAX, 2 and 3. A run time is a job's `runtime` attribute, or its profile of that name."""

from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.sax import make_parser

from wattback.core import limits
from wattback.core.errors import InputError
from wattback.readers.source import BLOCK_BYTES, Source
from wattback.studies.workflow.graph import (
    Edge,
    Graph,
    Task,
    assemble,
    check_size,
    location,
    quoted,
)


def read(source: Source) -> Graph:
    """Return the graph in a DAX file, without expanding XML entities. Raises `InputError`."""
    handler = _Handler(source.name)
    try:
        with source.text() as text:
            while block := text.buffer.read(BLOCK_BYTES):
                handler.parser.feed(block)
        handler.parser.close()
    except DefusedXmlException:
        raise handler.refusal(
            "it declares an XML entity or an external DTD, and those are not expanded. Remove "
            "the DOCTYPE, and write the values out"
        ) from None
    except SAXParseException as error:
        raise handler.refusal(f"malformed XML ({error.getMessage()}). Export it again") from None
    except (LookupError, ValueError) as error:
        raise handler.refusal(f"its encoding cannot be read ({error}). Save it as UTF-8") from None
    return assemble(source.name, handler.tasks, handler.edges, 'a runtime="SECONDS"')


class _Handler(ContentHandler):
    """Collects tasks and dependencies as the XML streams past."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.tasks: list[Task] = []
        self.edges: list[Edge] = []
        self.parser = make_parser()
        self.parser.setContentHandler(self)
        self._open: list[str] = []
        self._child = ""
        self._runtime: list[str] | None = None  # the text so far, inside that profile

    def refusal(self, cause: str) -> InputError:
        """Return an error that names the file, the parser's line and the cause."""
        return InputError(f"{location(self.name, self.parser.getLineNumber())}: {cause}.")

    def startElement(self, name: str, attrs: AttributesImpl) -> None:  # noqa: N802
        tag = name.rpartition(":")[2]
        self._open.append("job" if tag in {"dag", "dax"} else tag)  # a sub-workflow is one task
        line = self.parser.getLineNumber()
        match self._open:
            case [root] if root != "adag":
                raise self.refusal(f"this XML is a {quoted(root)}, and a DAX is an 'adag'")
            case [_, "job"]:
                run_s = self._number("runtime", attrs.get("runtime"))
                self.tasks.append(Task(self._needed(attrs, "id"), run_s, line))
            case [_, "job", "uses"]:
                self._use(self.tasks[-1], attrs)
            case [_, "job", "profile"] if attrs.get("key") == "runtime":
                self._runtime = [] if attrs.get("namespace") == "pegasus" else None
            case [_, "child"]:
                self._child = self._needed(attrs, "ref")
            case [_, "child", "parent"]:
                self.edges.append((self._needed(attrs, "ref"), self._child, line))
            case _ if len(self._open) > limits.JSON_DEPTH:
                raise self.refusal(f"nested more than {limits.JSON_DEPTH} deep, which is the limit")
        check_size(self.name, len(self.tasks), len(self.edges))

    def characters(self, content: str) -> None:
        if self._runtime is not None:
            self._runtime.append(content)

    def endElement(self, name: str) -> None:  # noqa: N802
        self._open.pop()
        if self._runtime is not None and self.tasks[-1].run_s is None:
            self.tasks[-1].run_s = self._number("runtime", "".join(self._runtime))
        self._runtime = None

    def _use(self, task: Task, attrs: AttributesImpl) -> None:
        file, link = attrs.get("file") or attrs.get("name", ""), attrs.get("link")
        if link in {"input", "inout"}:
            task.inputs.add(file)
        if link in {"output", "inout"}:
            task.outputs[file] = self._number("size", attrs.get("size"))

    def _needed(self, attrs: AttributesImpl, name: str) -> str:
        if not (value := attrs.get(name, "").strip()):
            raise self.refusal(f"this {self._open[-1]} has no {name}. Give it one")
        return value

    def _number(self, name: str, text: str | None) -> float | None:
        try:
            return float(text) if text and text.strip() else None
        except ValueError:
            raise self.refusal(
                f"the {name} {quoted(text or '')} is no number. Write it like 13.5"
            ) from None
