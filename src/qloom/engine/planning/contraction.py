"""Plans the exact contraction of a circuit (the ket) with its conjugate (the bra).

Wire w of the circuit has index 2w in the ket and 2w + 1 in the bra. A qubit's last wire has
index 2w in both, which traces it out or, if it is measured, keeps its diagonal. A noise channel
acts on ket and bra at once, so it enters the network already doubled.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qloom._utils.typing import Floats
from qloom.circuits import Operation
from qloom.engine.planning.blocks import Block, Channel, lower_operation
from qloom.engine.planning.cost_model import count_matrix_entries, estimate_build_cost
from qloom.engine.planning.fusion import FusionOptions, fuse_blocks
from qloom.engine.planning.noise_channels import build_channel_sites
from qloom.engine.planning.optimal_path import Shape, find_optimal_path
from qloom.engine.planning.path_heuristics import Graph, MergeTree, find_merge_trees
from qloom.engine.planning.spec import SimulationSpec

# `find_optimal_path` takes time exponential in the tensor count.
_MAX_OPTIMAL_TENSORS = 6
# `MergeTree.cost` overestimates by up to this factor, as it treats each gate as a channel.
_MAX_OVERESTIMATE = 64


class InputTensor(NamedTuple):
    """A block's matrix, a `constant` whose index i is bit i, or else the loaded amplitudes.

    A block's indices are its outputs, then those inputs (by position in
    `block.qubits`) that are in `connected_inputs`. The other inputs are fixed at |0>.
    """

    block: Block | None
    connected_inputs: tuple[int, ...] = ()
    constant: Floats | None = None


class Operand(NamedTuple):
    """Tensor number `tensor`, with names for its indices. Leaves come first, then the steps."""

    tensor: int
    indices: tuple[int, ...]
    per_sample: bool
    real: bool
    conjugate: bool = False


class ContractionStep(NamedTuple):
    left: Operand
    right: Operand
    indices: tuple[int, ...]


@dataclass(frozen=True)
class ContractionPlan:
    """The last step gives the probabilities, with index i for bit i of the outcome."""

    leaves: tuple[InputTensor, ...]
    steps: tuple[ContractionStep, ...]
    multiply_adds: int
    gradient_multiply_adds: int
    estimated_cost: int
    n_scalars: int

    @property
    def blocks(self) -> list[Block]:
        return [leaf.block for leaf in self.leaves if leaf.block is not None]


def plan_contraction(
    spec: SimulationSpec, factors: list[Block], budget: int
) -> ContractionPlan | None:
    """Return the cheapest contraction found, or None if its cost clearly exceeds `budget`."""
    for width in (1, 2):
        factors = fuse_blocks(factors, FusionOptions(width, width, mix_weights_and_inputs=False))
    network = _Network(spec, factors)
    hints = (network.find_tracing_nodes(), network.list_chains())
    trees = find_merge_trees(network.graph, *hints, budget * _MAX_OVERESTIMATE)
    plans = [_Contractor(network).contract_tree(tree) for tree in trees]
    return min(plans, key=lambda plan: plan.estimated_cost, default=None)


class _Cluster(NamedTuple):
    """Tensors awaiting contraction: `kets`, whose bras are implied, and `doubled` ones."""

    kets: tuple[Operand, ...]
    doubled: tuple[Operand, ...] = ()


class _Network:
    def __init__(self, spec: SimulationSpec, blocks: Sequence[Block]) -> None:
        self.leaves: list[InputTensor] = []
        self.clusters: list[_Cluster] = []
        self.graph: Graph = []
        self.cost = self.n_scalars = 0
        # Each qubit's latest wire, and the leaf that each wire comes from.
        self._last_wire: dict[int, int] = {}
        self._wire_sources: list[int] = []
        self._highest_qubits: list[int] = []

        circuit, self._has_real_input = spec.circuit, not spec.complex_input
        if circuit.amplitudes:
            self._add_block(None, tuple(range(circuit.n_amplitude_qubits)))
        final = {qubit: block for block in blocks for qubit in block.all_qubits}
        for block in blocks:
            if isinstance(block, Channel):
                ending = {qubit for qubit in block.qubits if final[qubit] is block}
                self._add_channel(block, ending.intersection(circuit.measure))
            else:
                self._add_block(matrix := block.to_dense(), matrix.qubits)
        for qubit in circuit.measure:
            if qubit not in self._last_wire:
                self._add_block(lower_operation(Operation("id", qubit))[0].to_dense(), (qubit,))
        self.measured = tuple(2 * self._last_wire[qubit] for qubit in circuit.measure)
        self.last = {2 * wire for wire in self._last_wire.values()}
        self.traced = self.last.difference(self.measured)

    def list_chains(self) -> list[Sequence[int]]:
        """Return the nodes by qubit, which suits a shallow chain, and under noise by time too."""
        nodes = range(len(self.leaves))
        along_qubits = sorted(nodes, key=self._highest_qubits.__getitem__)
        noisy = any(cluster.doubled for cluster in self.clusters)
        return [along_qubits, nodes] if noisy else [along_qubits]

    def find_tracing_nodes(self) -> set[int]:
        return {self._wire_sources[index // 2] for index in self.traced}

    def _add_block(self, block: Block | None, qubits: tuple[int, ...]) -> None:
        node = len(self.leaves)
        connected = tuple(i for i, qubit in enumerate(qubits) if qubit in self._last_wire)
        inputs = [self._last_wire[qubits[i]] for i in connected]
        outputs = self._add_node(InputTensor(block, connected), inputs, qubits)
        self._highest_qubits.append(max(qubits) if block else 0)
        indices = tuple(2 * wire for wire in (*outputs, *inputs))
        flags = (block.per_sample, block.real) if block else (True, self._has_real_input)
        self.clusters.append(_Cluster((Operand(node, indices, *flags),)))
        n_entries = count_matrix_entries(block) if block else (2 - flags[1]) << len(qubits)
        self.n_scalars += 2 * n_entries
        self.cost += estimate_build_cost(block) if block else 0

    def _add_channel(self, channel: Channel, measured: set[int]) -> None:
        sites = build_channel_sites(channel, measured)
        before: list[int] = []
        for site in sites:
            node, inputs = len(self.leaves), [self._last_wire[qubit] for qubit in site.qubits]
            leaf = InputTensor(None, constant=site.tensor.ravel())
            outputs = self._add_node(leaf, inputs + before, site.qubits)
            self._highest_qubits.append(max(channel.qubits))
            after = [] if site is sites[-1] else [*self._add_wires(node, 1)]
            indices: list[int] = []
            for qubit, old, new in zip(site.qubits, inputs, outputs, strict=True):
                indices += [2 * old, 2 * old + 1, 2 * new, 2 * new + 1][: 4 - (qubit in measured)]
            indices += [2 * wire for wire in before + after]
            self.clusters.append(_Cluster((), (Operand(node, tuple(indices), False, True),)))
            self.n_scalars += site.tensor.size
            before = after

    def _add_node(self, leaf: InputTensor, inputs: list[int], qubits: Sequence[int]) -> range:
        """Add a node that consumes the wires `inputs`, and return the new wires of `qubits`."""
        node = len(self.leaves)
        self.leaves.append(leaf)
        self.graph.append(dict(Counter(self._wire_sources[wire] for wire in inputs)))
        for other, count in self.graph[node].items():
            self.graph[other][node] = count
        outputs = self._add_wires(node, len(qubits))
        self._last_wire.update(zip(qubits, outputs, strict=True))
        return outputs

    def _add_wires(self, node: int, count: int) -> range:
        self._wire_sources += [node] * count
        return range(len(self._wire_sources) - count, len(self._wire_sources))


class _Contractor:
    def __init__(self, network: _Network) -> None:
        self.leaves, self.clusters = network.leaves, network.clusters
        self.measured, self.last, self.traced = network.measured, network.last, network.traced
        self.steps: list[ContractionStep] = []
        self.multiply_adds = self.gradient_multiply_adds = 0
        self.cost, self.n_scalars = network.cost, network.n_scalars
        self._requires_grad = {
            node for node, leaf in enumerate(self.leaves) if leaf.block and leaf.block.trainable
        }

    def contract_tree(self, tree: MergeTree) -> ContractionPlan:
        """Merge along `tree`, but contract a cluster, by the optimal path, only at a narrow cut."""
        parents = {child: node for node, *children in tree.iter_post_order() for child in children}
        clusters = dict(enumerate(self.clusters))
        for node, *children in tree.iter_post_order():
            parts = sorted((clusters.pop(child) for child in children), key=_count_tensors)
            for side in (1, 0):
                if self._count_operands(_merge_clusters(*parts)) > _MAX_OPTIMAL_TENSORS:
                    parts[side] = self._contract_cluster(parts[side])
            clusters[node] = _merge_clusters(*parts)
            if node in parents and tree.degrees[node] <= tree.degrees[parents[node]]:
                clusters[node] = self._contract_cluster(clusters[node])
        (root,) = clusters.values()
        if self._is_pure(root):
            root = self._contract_cluster(root)
        self._contract_pairwise(self._double_cluster(root), self.measured)
        costs = (self.multiply_adds, self.gradient_multiply_adds, self.cost, self.n_scalars)
        return ContractionPlan(tuple(self.leaves), tuple(self.steps), *costs)

    def _is_pure(self, cluster: _Cluster) -> bool:
        """Return whether the product of the kets is no larger than its partial trace."""
        open_indices = _find_open_indices(cluster.kets)
        n_traced = len(self.traced.intersection(open_indices))
        return not cluster.doubled and n_traced <= sum(
            index not in self.last for index in open_indices
        )

    def _count_operands(self, cluster: _Cluster) -> int:
        return len(cluster.kets) if self._is_pure(cluster) else _count_tensors(cluster)

    def _contract_cluster(self, cluster: _Cluster) -> _Cluster:
        if len(cluster.kets) + len(cluster.doubled) == 1:
            return cluster
        if self._is_pure(cluster):
            outputs = _find_open_indices(cluster.kets)
            return _Cluster((self._contract_pairwise(cluster.kets, outputs),))
        operands = self._double_cluster(cluster)
        present = {index for operand in operands for index in operand.indices}
        diagonal = [index for index in self.measured if index in present]
        output_indices = dict.fromkeys([*_find_open_indices(operands), *diagonal])
        return _Cluster((), (self._contract_pairwise(operands, tuple(output_indices)),))

    def _double_cluster(self, cluster: _Cluster) -> tuple[Operand, ...]:
        bras = [
            k._replace(indices=tuple(i + (i not in self.last) for i in k.indices), conjugate=True)
            for k in cluster.kets
        ]
        return *cluster.doubled, *cluster.kets, *bras

    def _contract_pairwise(self, operands: Sequence[Operand], outputs: tuple[int, ...]) -> Operand:
        names = list(dict.fromkeys(index for operand in operands for index in operand.indices))
        bits = {name: 1 << position for position, name in enumerate(names)}
        shapes = tuple(Shape(sum(map(bits.__getitem__, o.indices)), *o[2:4]) for o in operands)
        path = find_optimal_path(shapes, sum(map(bits.__getitem__, outputs)))
        tensors = list(operands)
        for pair in path:
            shape = pair.result
            indices = tuple(name for name in names if bits[name] & shape.indices)
            indices = outputs if pair is path[-1] else indices
            tensors.append(Operand(len(self.leaves) + len(self.steps), indices, *shape[1:]))
            self.steps.append(ContractionStep(tensors[pair.left], tensors[pair.right], indices))
            if n_grads := sum(tensors[side].tensor in self._requires_grad for side in pair[:2]):
                self._requires_grad.add(tensors[-1].tensor)
            self.multiply_adds += pair.multiply_adds
            self.gradient_multiply_adds += (1 + n_grads) * pair.multiply_adds
            self.cost += (1 + n_grads) * pair.estimated_cost
            self.n_scalars += (2 - shape.real) * 2 << len(indices)
        return tensors[-1]


def _merge_clusters(first: _Cluster, second: _Cluster) -> _Cluster:
    return _Cluster(first.kets + second.kets, first.doubled + second.doubled)


def _count_tensors(cluster: _Cluster) -> int:
    return 2 * len(cluster.kets) + len(cluster.doubled)


def _find_open_indices(operands: Sequence[Operand]) -> tuple[int, ...]:
    uses = Counter(index for operand in operands for index in operand.indices)
    return tuple(index for index, count in uses.items() if count == 1)
