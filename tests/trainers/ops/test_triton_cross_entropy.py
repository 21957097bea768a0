"""The Triton kernels against the float64 formula: on a GPU if there is one, else in Triton's interpreter."""

import math
import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from tests.helpers.reference import assert_matches_formula, compute_expected_cross_entropy
from trainers.ops.cross_entropy.api import softmax_cross_entropy

triton = pytest.importorskip("triton")
kernels = pytest.importorskip("trainers.ops.cross_entropy.triton_kernels")
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
HALF_DTYPE = torch.float16 if IS_INTERPRETED else torch.bfloat16  # NumPy has no bf16
triton_cross_entropy = partial(softmax_cross_entropy, kernel=kernels.triton_logsumexp)
requires_compiler = pytest.mark.skipif(IS_INTERPRETED, reason="the interpreter compiles nothing")


def create_inputs(*shapes, std=1.0):
    return [torch.randn(shape, device=DEVICE) * std for shape in shapes]


if IS_INTERPRETED or torch.cuda.is_available():

    @pytest.mark.parametrize("program_count", [1, 7, 512])
    @pytest.mark.parametrize(
        ("query_count", "item_count", "dim"),
        [(0, 5, 4), (1, 1, 4), (65, 191, 68), (130, 64, 20), (63, 321, 104), (200, 129, 132), (3, 70, 320)],
    )
    def test_kernels_match_formula_on_row_range(query_count, item_count, dim, program_count, monkeypatch):
        monkeypatch.setattr(kernels, "_PROGRAM_COUNT", program_count)
        torch.manual_seed(query_count)
        loss_weights = torch.rand(query_count, device=DEVICE)
        rows = slice(3, 3 + item_count)

        def compute(queries, table, positive_logits):
            return triton_cross_entropy(queries, table[rows], positive_logits, loss_weights)

        def compute_expected(queries, table, positive_logits):
            return compute_expected_cross_entropy(queries, table[rows], positive_logits, loss_weights)

        inputs = create_inputs((query_count, dim), (item_count + 9, dim), (query_count,))
        assert_matches_formula(compute, compute_expected, inputs, tolerance=3e-5)

    @pytest.mark.parametrize(("matmul_dtype", "tolerance"), [(None, 1e-5), (HALF_DTYPE, 2e-2)])
    @pytest.mark.parametrize("item_count", [50, 203])
    def test_kernels_apply_logq_extra_logit_and_hits(item_count, matmul_dtype, tolerance):
        torch.manual_seed(0)
        logq_correction = torch.randn(item_count, device=DEVICE)
        logq_correction[: item_count // 2] = -math.inf
        loss_weights = torch.rand(150, device=DEVICE)
        hit_mask = (torch.rand(150, item_count) < torch.linspace(0, 1.1, 150)[:, None]).to(DEVICE)

        def compute(queries, table, positive_logits, extra_logit):
            return triton_cross_entropy(
                queries,
                table,
                positive_logits,
                loss_weights,
                logq_correction=logq_correction,
                extra_logit=extra_logit,
                accidental_hit_indices=hit_mask.nonzero().T,
                matmul_dtype=matmul_dtype,
            )

        def compute_expected(queries, table, positive_logits, extra_logit):
            return compute_expected_cross_entropy(
                queries, table, positive_logits, loss_weights, logq_correction, extra_logit, hit_mask
            )

        inputs = create_inputs((150, 20), (item_count, 20), (150,), (150,), std=0.5)
        assert_matches_formula(compute, compute_expected, inputs, tolerance)

    @pytest.mark.parametrize("is_strided", [False, True])
    def test_kernels_subtract_extra_term(is_strided):
        torch.manual_seed(0)
        loss_weights = torch.rand(150, device=DEVICE)
        zeros = torch.zeros_like(loss_weights)

        def compute(queries, table):
            extra_logit = queries @ table[0]
            weight = zeros - 1
            if is_strided:  # the repeat head's terms are columns of one matrix
                extra_logit, weight = torch.stack([extra_logit, weight], 1).unbind(1)
            return triton_cross_entropy(
                queries, table, zeros, loss_weights, extra_logit=extra_logit, extra_logit_weight=weight
            )

        def compute_expected(queries, table):
            return compute_expected_cross_entropy(queries, table[1:], 0, loss_weights)

        assert_matches_formula(compute, compute_expected, create_inputs((150, 20), (203, 20), std=0.5))

    def test_kernels_match_formula_at_lower_bound():
        torch.manual_seed(0)
        loss_weights = torch.rand(150, device=DEVICE)
        zeros = torch.zeros_like(loss_weights)

        def compute(queries, table):
            logsumexp = (queries @ table.T).logsumexp(1)
            return triton_cross_entropy(
                queries, table, zeros, loss_weights, extra_logit=logsumexp, extra_logit_weight=zeros - 2
            )

        def compute_expected(queries, table):
            return compute_expected_cross_entropy(queries, table, -math.log(1e-3), loss_weights)

        assert_matches_formula(compute, compute_expected, create_inputs((150, 20), (203, 20)))

else:

    def test_kernels_pass_in_interpreter():
        """Run this file in a new process, since Triton selects its interpreter at import time."""
        command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", __file__]
        environment = os.environ | {"TRITON_INTERPRET": "1"}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout


def compile_kernel(kernel, argument_types, constants, capability, options=None, is_aligned=False):
    """Compile `kernel` for a CUDA compute capability. Any argument without a type is a float32 pointer."""
    argument_types = argument_types | dict.fromkeys(constants, "constexpr")
    signature = {name: argument_types.get(name, "*fp32") for name in kernel.arg_names}
    attributes = {
        (index,): [["tt.divisibility", 16]]
        for index, argument_type in enumerate(signature.values())
        if is_aligned and argument_type != "constexpr"
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
    return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", capability, 32), options)


@requires_compiler
@pytest.mark.parametrize(("capability", "max_shared_bytes"), [(80, 166_912), (90, 232_448)])
@pytest.mark.parametrize("kernel_name", ["partial_logsumexp_kernel", "candidate_gradient_kernel"])
@pytest.mark.parametrize(("dim", "is_sampled"), [(64, False), (132, True), (320, False)])
def test_kernel_uses_tensor_cores_and_fits_shared_memory(
    kernel_name, dim, is_sampled, capability, max_shared_bytes
):
    constants = kernels.get_kernel_config(dim, torch.bfloat16)
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages")}
    if not is_sampled:
        constants |= {"logq_correction": None, "hit_mask": None}
    argument_types = {"queries": "*bf16", "candidates": "*bf16", "hit_mask": "*u8"}
    argument_types |= dict.fromkeys(("candidate_count", "row_count", "column_count", "split_size"), "i32")
    kernel = getattr(kernels, kernel_name)
    compiled = compile_kernel(kernel, argument_types, constants, capability, options, is_aligned=True)
    assert compiled.asm["cubin"]
    assert "mma" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= max_shared_bytes


@requires_compiler
@pytest.mark.parametrize("capability", [80, 90])
def test_reduce_splits_kernel_compiles(capability):
    constants = {"EMBEDDING_DIM": 68, "PADDED_DIM": 80, "BLOCK_DIM": 128, "BLOCK_M": 8}
    argument_types = dict.fromkeys(("query_count", "row_count", "split_count"), "i32")
    assert compile_kernel(kernels.reduce_splits_kernel, argument_types, constants, capability).asm["cubin"]
