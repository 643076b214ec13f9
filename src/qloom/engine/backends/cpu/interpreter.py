"""The vector machine: one compiled loop that executes the instructions of any circuit."""

from itertools import count
from typing import Any

from numba import types
from numba.core import cgutils

from qloom.engine.backends.cpu.atomics import atomic_load
from qloom.engine.backends.cpu.kernels import (
    LoopIndex,
    Pointer,
    Table,
    affine,
    contraction,
    kernel,
    large_gates,
    measurement,
    movement,
    quaternions,
    rotations,
    small_gates,
    state_prep,
)
from qloom.engine.backends.cpu.simd import Code, Index, Value, advance, define_intrinsic
from qloom.engine.codegen.opcodes import INSTRUCTION_WIDTH, Opcode

_MODULES = [affine, contraction, large_gates, measurement, movement, quaternions, rotations]
_MODULES += [small_gates, state_prep]
_NAMES = {name: value for module in _MODULES for name, value in vars(module).items()}
KERNELS = {opcode: _NAMES[opcode.name.lower()] for opcode in Opcode if opcode is not Opcode.REPEAT}


@define_intrinsic()
def _dispatch(code: Code, line: Value, memory: Value, tables: Value, iteration: Index) -> None:
    """Emit a jump table that calls each opcode's kernel, with operands decoded by annotation."""
    builder, context = code.builder, code.context
    bases = {Pointer: (code.signature.args[1], memory), Table: (code.signature.args[2], tables)}
    end = builder.append_basic_block()
    switch = builder.switch(builder.load(line), end)
    for opcode, function in KERNELS.items():
        switch.add_case(cgutils.intp_t(int(opcode)), case := builder.append_basic_block())
        builder.position_at_end(case)
        operands = (builder.load(builder.gep(line, [cgutils.intp_t(i)])) for i in count(1))
        argument_types, arguments = [], []
        for kind in list(function.py_func.__annotations__.values())[:-1]:
            operand = iteration if kind is LoopIndex else next(operands)
            value_type, base = bases.get(kind, (types.intp, None))
            argument_types.append(value_type)
            arguments.append(operand if base is None else builder.gep(base, [operand]))
        callee = types.Dispatcher(function)
        signature = callee.get_call_type(context.typing_context, tuple(argument_types), {})
        context.get_function(callee, signature)(builder, arguments)
        builder.branch(end)
    builder.position_at_end(end)


@kernel
def execute(machine: tuple[Pointer, Any, Table, Any], start: int, stop: int) -> None:
    """Execute the instructions from index `start` up to `stop`, unless the call is canceled."""
    memory, instructions, tables, cancel_flag = machine
    position, iteration = start, 0
    while position < stop and not atomic_load(cancel_flag):
        line = advance(instructions, position * INSTRUCTION_WIDTH)
        position += 1
        if line[0] == Opcode.REPEAT:
            n_iterations, body_length = line[1], line[2]
            iteration = (iteration + 1) % n_iterations
            position -= body_length + 1 if iteration else 0
        else:
            _dispatch(line, memory, tables, iteration)
