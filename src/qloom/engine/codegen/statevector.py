"""Emits a state vector simulation with one sample per lane, for tiles that fit in the cache."""

from qloom.engine.codegen.emitter import Buffer, Grad
from qloom.engine.codegen.matrices import MatrixEmitter
from qloom.engine.codegen.opcodes import Opcode
from qloom.engine.codegen.state import StateEmitter
from qloom.engine.planning.cost_model import get_wires
from qloom.engine.planning.layout import Layout
from qloom.engine.planning.statevector import StatevectorPlan


def emit_statevector(matrices: MatrixEmitter, plan: StatevectorPlan) -> Buffer:
    """Emit `plan`, growing the state as it reaches new wires. Return the outputs."""
    emitter, spec = matrices.emitter, matrices.spec
    ket = matrices.emit_initial_state(1 << len(plan.wires))
    layout = Layout(spec.initial_wires)
    for block in plan.blocks:
        layout.add_wires(get_wires(block))
        StateEmitter(emitter, ket, layout).apply(block, matrices.emit_operand(block))
    layout.add_wires(spec.output_wires)

    addresses = layout.group_addresses(spec.output_wires)
    out = emitter.allocate(spec.n_outputs, True, ket.requires_grad)
    bra = Grad(ket, zeroed=False)
    if spec.returns_state:
        operands = (emitter.add_table(addresses), spec.n_outputs, emitter.add_table([0]))
        emitter.emit(True, Opcode.LOAD_CHUNK, out, ket, *operands)
        emitter.differentiate(out, Opcode.STORE_CHUNK, Grad(out), bra, *operands)
    else:
        operands = (emitter.add_table(addresses * emitter.lanes), len(addresses), spec.n_outputs)
        emitter.emit(True, Opcode.MEASURE, out, ket, *operands)
        emitter.differentiate(out, Opcode.MEASURE_GRAD, Grad(out), bra, ket, *operands)
    return out
