"""What the runtime does to quantized graphs that changes which nodes there are."""

from convert.graph.flow import Node
from convert.placement.optimise.edits import create
from convert.placement.session import Session


def give_each_reader_a_dequantize(session: Session, node: Node) -> bool:
    """A DequantizeLinear with several readers is copied, so that each can be fused with its own."""
    output = node.output
    readers = sorted((use for use in output.uses if use.graph is node.graph), key=lambda use: use.index)
    keeps_the_original = not output.is_output and len(readers) == len(output.uses)
    copied_for = readers[:-1] if keeps_the_original else readers
    attributes = {name: node.attribute(name) for name in node.attributes}
    for reader in copied_for:
        copy = create(session, [node], node.op, node.inputs, None, **attributes)
        reader.set_inputs([copy.output if value is output else value for value in reader.inputs])
    return bool(copied_for)
