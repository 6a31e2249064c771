"""What the name of a call tells of it, where there is no TIR."""

from ...core.rows import Kind


def _builtins(names: str) -> frozenset[str]:
    return frozenset(f"vm.builtin.{name}" for name in names.split())


INVOKE_CLOSURE = "vm.builtin.invoke_closure"
ALLOC_STORAGE, ALLOC_TENSOR = "vm.builtin.alloc_storage", "vm.builtin.alloc_tensor"
TO_DEVICE = "vm.builtin.to_device"
CUDA_GRAPH = "vm.builtin.cuda_graph."

_ALLOC = _builtins("alloc_storage alloc_tensor alloc_shape_heap")
_COPY = _builtins("to_device ensure_zero_offset")
# Despite its name, `copy` moves a reference between registers and touches no data.
_BOOKKEEPING = _builtins(
    "check_func_info check_prim_value_info check_shape_info check_string_info check_tensor_info "
    "check_tuple_info copy invoke_closure make_closure make_prim_value make_shape make_tuple "
    "match_prim_value match_shape null_value read_if_cond reshape shape_of tensor_to_shape "
    "tuple_getitem cuda_graph.run_or_capture"
) | {"runtime.TVMTensorCreateView"}
READS_DATA = _builtins("read_if_cond tensor_to_shape")
"""The bookkeeping through which the VM's path depends on the contents of a tensor."""
FUSED_ATTENTION = "vm.builtin.attention_kv_cache_attention_with_fused_qkv"
ATTENTION = {FUSED_ATTENTION} | _builtins(
    "attention_kv_cache_attention_with_shared_kv attention_kv_cache_self_attention "
    "attention_kv_cache_cross_attention"
)
PURE_EXTERNS = frozenset(
    f"relax.run.{name}" for name in ("assert_op", "nonzero", "shape_to_tensor", "unique")
)


def is_generated(name: str) -> bool:
    """Whether it is a PrimFunc that Relax adds to do arithmetic on shapes and scalars."""
    return name.startswith(("shape_func", "compute_symbolic_expr", "__vmtir__"))


def uses_cache(name: str) -> bool:
    """Whether a builtin works on a KV cache or a recurrent state, which outlive a run."""
    return name.startswith("vm.builtin.") and ("kv_" in name or "rnn_state" in name)


def kind_without_tir(name: str) -> Kind:
    if name in _ALLOC:
        return "alloc"
    if name in _COPY:
        return "copy"
    return "vm" if name in _BOOKKEEPING or is_generated(name) else "extern"
